package caddysessions

import (
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddysessions/caddy-sessions/handlers"
	"github.com/caddysessions/caddy-sessions/session"
	"github.com/caddysessions/caddy-sessions/session/redisstore"
)

func init() {
	httpcaddyfile.RegisterGlobalOption("sessions", parseApp)
	httpcaddyfile.RegisterHandlerDirective("session", parseHandler)
	// Authentication has then run, and has seen the browser's own cookies.
	httpcaddyfile.RegisterDirectiveOrder("session", httpcaddyfile.After, "forward_auth")
}

// parseApp reads the global option:
//
//	sessions {
//	    redis <url> | sentinel <master_name> <host:port>... | cluster <host:port>... {
//	        ...
//	    }
//	    embedded      <file>
//	    secret        <current> [<older>...]
//	    cache_size    <size>|off
//	    max_anonymous <n>
//	}
func parseApp(d *caddyfile.Dispenser, existing any) (any, error) {
	d.Next()
	if existing != nil {
		return nil, d.Err("sessions is given twice; merge the two blocks")
	}
	a, p := new(App), parser{d}
	err := p.block(a.check, options{
		"redis":    func() (err error) { a.Redis, err = p.redis(); return err },
		"embedded": p.text(&a.Embedded),
		"secret": func() error {
			if err := p.list(&a.Secret)(); err != nil || hasPlaceholder(a.Secret...) {
				return err
			}
			_, err := session.NewKeys(a.Secret...)
			return p.locate(err)
		},
		"cache_size":    p.parsed(func(s string) (err error) { a.CacheSize, err = parseSize(s); return err }),
		"max_anonymous": p.number(&a.MaxAnonymous, 1),
	})
	return httpcaddyfile.App{Name: handlers.AppName, Value: caddyconfig.JSON(a, nil)}, err
}

// redis reads the rest of a redis line, and its block:
//
//	username          <name>
//	password          <password>
//	sentinel_username <name>
//	sentinel_password <password>
//	db                <n>
//	tls {
//	    ca          <file>
//	    client_cert <cert> <key>
//	    server_name <name>
//	}
//	pool_size         <n>
//	timeout           <duration>
//	key_prefix        <text>
func (p parser) redis() (*Redis, error) {
	r, literal := new(Redis), new(redisstore.Options)
	switch args := p.RemainingArgs(); {
	case len(args) > 2 && strings.EqualFold(args[0], "sentinel"):
		r.Sentinel, literal.Addresses = &Sentinel{MasterName: args[1], Addresses: args[2:]}, args[2:]
	case len(args) > 1 && strings.EqualFold(args[0], "cluster"):
		r.Cluster, literal.Addresses = args[1:], args[1:]
	case len(args) == 1:
		r.URL, literal.URL = args[0], args[0]
	default:
		return nil, p.Err("redis takes a URL, `sentinel <master_name> <host:port>...` or `cluster <host:port>...`")
	}
	check := func() error {
		if literal.KeyPrefix = r.KeyPrefix; !hasPlaceholder(append([]string{r.URL, r.KeyPrefix}, literal.Addresses...)...) {
			if err := literal.Validate(); err != nil {
				return err
			}
		}
		return r.check()
	}
	return r, p.block(check, options{
		"username":          p.text(&r.Username),
		"password":          p.text(&r.Password),
		"sentinel_username": p.text(&r.SentinelUsername),
		"sentinel_password": p.text(&r.SentinelPassword),
		"db":                p.number(&r.DB, 0),
		"pool_size":         p.number(&r.PoolSize, 1),
		"timeout":           p.duration(&r.Timeout),
		"key_prefix":        p.text(&r.KeyPrefix),
		"tls": func() error {
			r.TLS = new(TLS)
			return p.block(r.check, options{
				"ca":          p.text(&r.TLS.CA),
				"client_cert": p.text(&r.TLS.ClientCert, &r.TLS.ClientKey),
				"server_name": p.text(&r.TLS.ServerName),
			})
		},
	})
}

func hasPlaceholder(values ...string) bool {
	return slices.ContainsFunc(values, regexp.MustCompile(`\{(env|file|system)\.`).MatchString)
}

// parseHandler reads the directive:
//
//	session [<matcher>] {
//	    app           <name>
//	    user          cookie <name> regexp <pattern> [base64]
//	    user          cookie <name> jwt <claim>
//	    user          header <name>
//	    user          value <placeholder>
//	    user          page <path> json <dotted.field>
//	    user          page <path> regexp <pattern>
//	    tenant        <name>
//	    idle_timeout  <duration>
//	    lifetime      <duration>
//	    max_sessions  <n> [evict_oldest|refuse]
//	    hide          <name>...
//	    mirror        <name>...
//	    pass          <name>...
//	    passive       <matcher>
//	    cookie_name   <name>
//	    cookie_domain <domain>
//	    devices       <path>
//	}
func parseHandler(helper httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
	helper.Next()
	h, p := new(handlers.Handler), parser{helper.Dispenser}
	return h, p.block(h.Compile, options{
		"app":          p.text(&h.App),
		"user":         func() (err error) { h.User, err = p.source(); return err },
		"tenant":       p.text(&h.Tenant),
		"idle_timeout": p.duration(&h.IdleTimeout),
		"lifetime":     p.duration(&h.Lifetime),
		"max_sessions": func() error {
			if p.CountRemainingArgs() < 2 {
				return p.number(&h.MaxSessions, 1)()
			}
			var n string
			if err := p.text(&n, &h.OnMaxSessions)(); err != nil {
				return err
			}
			h.OnMaxSessions = strings.ToLower(h.OnMaxSessions)
			return p.locate(parseNumber(n, &h.MaxSessions, 1))
		},
		"hide":   p.list(&h.Hide),
		"mirror": p.list(&h.Mirror),
		"pass":   p.list(&h.Pass),
		"passive": func() error {
			set, ok, err := helper.MatcherToken()
			if err != nil || !ok || p.NextArg() {
				return p.Err("passive takes one matcher: a path such as /poll, or a @name defined in this site")
			}
			if set == nil {
				set = caddy.ModuleMap{} // "*"
			}
			h.PassiveRaw = append(h.PassiveRaw, set)
			return nil
		},
		"cookie_name":   p.text(&h.CookieName),
		"cookie_domain": p.text(&h.CookieDomain),
		"devices":       p.text(&h.Devices),
	})
}

func (p parser) source() (*handlers.Source, error) {
	args := p.RemainingArgs()
	if len(args) < 2 {
		return nil, p.locate(handlers.ErrSourceForm)
	}
	s := &handlers.Source{From: strings.ToLower(args[0])}
	switch s.From {
	case handlers.FromValue:
		s.Value = args[1]
	case handlers.FromPage:
		s.Path = args[1]
	default:
		s.Name = args[1]
	}
	if len(args) == 5 && strings.EqualFold(args[4], "base64") {
		s.Base64, args = true, args[:4]
	}
	if len(args) > 2 {
		field := map[string]*string{"regexp": &s.Regexp, "jwt": &s.JWT, "json": &s.JSON}[strings.ToLower(args[2])]
		if field == nil || len(args) != 4 {
			return nil, p.locate(handlers.ErrSourceForm)
		}
		*field = args[3]
	}
	return s, p.locate(s.Check())
}
