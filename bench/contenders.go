package main

import (
	"context"
	"crypto/sha1"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
)

const (
	bare        = "bare"
	ours        = "ours"
	scsSliding  = "scs-sliding"
	scsFixed    = "scs-fixed"
	oauth2      = "oauth2-proxy"
	forwardAuth = "forward-auth"

	password = "correct-horse-9"
)

var labels = map[string]string{
	bare:        "Bare Caddy",
	ours:        "caddy-sessions",
	scsSliding:  "scs, sliding expiry",
	scsFixed:    "scs, fixed expiry",
	oauth2:      "oauth2-proxy",
	forwardAuth: "forward_auth to oauth2-proxy",
}

// A contender is one way to front the app, with processes and a Redis of its own.
type contender struct {
	name      string
	address   string
	loginPath string
	node      *node
	redis     *redisServer
	processes []*process

	browsers []browser
	load     *load
	samples  []sample
	commands float64 // sent to Redis from the first round to the last
	resident float64 // bytes, after the last round
}

func (l *lab) startContender(ctx context.Context, name string, s scenario) (c *contender, err error) {
	c = &contender{name: name, loginPath: "/login"}
	first := len(l.processes)
	defer func() {
		if err == nil {
			c.processes = l.processes[first:]
		}
	}()

	program, global, directives := oursProgram, "", ""
	switch name {
	case bare:
	case ours:
		global, c.redis, err = l.startStore(ctx, s.store, s.cacheSize)
		directives = sessionDirective()
	default:
		c.redis, err = l.startRedis(ctx)
	}
	if err != nil {
		return nil, err
	}
	switch name {
	case scsSliding:
		program, directives = scsProgram, "scs "+c.redis.address+" sliding"
	case scsFixed:
		program, directives = scsProgram, "scs "+c.redis.address+" fixed"
	case oauth2:
		return c, c.startOAuth2Proxy(ctx, l, s.sessions, "--upstream="+l.appServer.URL)
	case forwardAuth:
		if err := c.startOAuth2Proxy(ctx, l, s.sessions, "--upstream=static://202", "--set-xauthrequest"); err != nil {
			return nil, err
		}
		directives = fmt.Sprintf(`@signIn path /oauth2/*
			@app not path /oauth2/*
			reverse_proxy @signIn %[1]s
			forward_auth @app %[1]s {
				uri /oauth2/auth
				copy_headers X-Auth-Request-User
				%[2]s
			}`, c.address, pool)
	}
	if c.node, err = l.startCaddy(ctx, program, global, l.appSite(directives)); err != nil {
		return nil, err
	}
	c.address = c.node.address
	return c, nil
}

func (c *contender) startOAuth2Proxy(ctx context.Context, l *lab, users int, args ...string) error {
	binary, err := l.binary(ctx, oauth2Program)
	if err != nil {
		return err
	}
	// SHA-1 rather than bcrypt, so that thousands of users sign in quickly.
	hash := sha1.Sum([]byte(password))
	var entries []byte
	for i := range users {
		entries = fmt.Appendf(entries, "%s:{SHA}%s\n", userName(i), base64.StdEncoding.EncodeToString(hash[:]))
	}
	htpasswd := filepath.Join(l.dir, c.name+".htpasswd")
	if err := os.WriteFile(htpasswd, entries, 0o600); err != nil {
		return err
	}
	c.address, c.loginPath = l.freeAddress(), "/oauth2/sign_in"
	_, err = l.start(ctx, l.dir, c.address, binary, append(args,
		"--http-address="+c.address, "--htpasswd-file="+htpasswd,
		"--session-store-type=redis", "--redis-connection-url=redis://"+c.redis.address+"?pool_size=64",
		"--cookie-secret="+randomText(32), "--cookie-secure=false", "--request-logging=false", "--auth-logging=false",
		// It insists on a provider, which a sign-in by password never contacts.
		"--client-id=unused", "--client-secret=unused", "--email-domain=*")...)
	return err
}
