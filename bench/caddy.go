package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
)

// pool keeps more idle upstream connections than any load here opens.
const pool = "transport http {\nkeepalive_idle_conns_per_host 1024\n}"

// A node is one Caddy process.
type node struct {
	*process
	lab                           *lab
	binary, dir, admin, caddyfile string
	address                       string // of its last site
}

type site struct{ address, directives string }

// appSite is a site that has some directives in front of the app.
func (l *lab) appSite(directives string) site {
	return site{l.freeAddress(), fmt.Sprintf("%s\nreverse_proxy %s {\n%s\n}", directives, l.appServer.Listener.Addr(), pool)}
}

// sessionDirective is `session`, with the user's name taken from the app's header.
func sessionDirective(options ...string) string {
	return fmt.Sprintf("session {\nuser header %s\n%s\n}", userHeader, strings.Join(options, "\n"))
}

// startStore returns the `sessions` global option, and the Redis that it started for it, if any.
func (l *lab) startStore(ctx context.Context, store, cacheSize string) (string, *redisServer, error) {
	option := "sessions {\ncache_size " + cacheSize + "\n"
	switch store {
	case "embedded":
		return option + "}", nil, nil
	case "redis":
		r, err := l.startRedis(ctx)
		if err != nil {
			return "", nil, err
		}
		return fmt.Sprintf("%sredis redis://%s\nsecret %s%s\n}", option, r.address, rand.Text(), rand.Text()), r, nil
	}
	return "", nil, fmt.Errorf("unknown store %q: use redis or embedded", store)
}

func (l *lab) startCaddy(ctx context.Context, program, global string, sites ...site) (n *node, err error) {
	n = &node{lab: l, admin: l.freeAddress()}
	if n.binary, err = l.binary(ctx, program); err != nil {
		return nil, err
	}
	if n.dir, err = os.MkdirTemp(l.dir, program+"-"); err != nil {
		return nil, err
	}
	// The default header limit would refuse a browser that holds the large jar itself.
	n.caddyfile = fmt.Sprintf("{\nadmin %s\ndefault_bind 127.0.0.1\nauto_https off\nservers {\nmax_header_size 64KiB\n}\n%s\n}\n", n.admin, global)
	for _, s := range sites {
		n.address = s.address
		n.caddyfile += fmt.Sprintf("http://%s {\n%s\n}\n", s.address, s.directives)
	}
	if err := os.WriteFile(filepath.Join(n.dir, "Caddyfile"), []byte(n.caddyfile), 0o600); err != nil {
		return nil, err
	}
	return n, n.start(ctx)
}

func (n *node) start(ctx context.Context) (err error) {
	n.process, err = n.lab.start(ctx, n.dir, n.address, n.binary, "run", "--config", filepath.Join(n.dir, "Caddyfile"))
	return err
}

// call returns the body of a 200 from the admin endpoint.
func (n *node) call(ctx context.Context, method, path string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://"+n.admin+path, nil)
	if err != nil {
		return nil, err
	}
	return adminAnswer(req)
}

func adminAnswer(req *http.Request) ([]byte, error) {
	req.Close = true // a reload replaces the admin server, and drops its idle connections
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s: %s: %s", req.Method, req.URL, resp.Status, body)
	}
	return body, err
}

func (n *node) callJSON(ctx context.Context, method, path string, answer any) error {
	body, err := n.call(ctx, method, path)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, answer)
}

// reload loads the same Caddyfile again, as `caddy reload --force` does.
func (n *node) reload(ctx context.Context) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+n.admin+"/load", strings.NewReader(n.caddyfile))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "text/caddyfile")
	req.Header.Set("Cache-Control", "must-revalidate")
	_, err = adminAnswer(req)
	return err
}

// revoke fails unless the filter ended exactly want sessions.
func (n *node) revoke(ctx context.Context, filter string, want int) error {
	var answer struct{ Revoked int }
	if err := n.callJSON(ctx, http.MethodDelete, "/sessions?"+filter, &answer); err != nil {
		return err
	}
	if answer.Revoked != want {
		return fmt.Errorf("revoking %s ended %d sessions, want %d", filter, answer.Revoked, want)
	}
	return nil
}

// A footprint is what Caddy holds after garbage collection.
type footprint struct{ heap, goroutines float64 }

func (n *node) footprint(ctx context.Context) (f footprint, err error) {
	const heap = "/debug/pprof/heap?gc=1&debug=1"
	// Collect twice: the first collection does not empty a sync.Pool.
	if _, err = n.call(ctx, http.MethodGet, heap); err != nil {
		return f, err
	}
	if f.heap, err = n.figure(ctx, heap, "# HeapAlloc = "); err != nil {
		return f, err
	}
	f.goroutines, err = n.figure(ctx, "/debug/pprof/goroutine?debug=1", "goroutine profile: total ")
	return f, err
}

// figure reads the number that follows a label in one of pprof's text pages.
func (n *node) figure(ctx context.Context, path, label string) (value float64, err error) {
	body, err := n.call(ctx, http.MethodGet, path)
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(body), label)
	if _, err := fmt.Sscan(rest, &value); err != nil {
		return 0, fmt.Errorf("reading %q from %s: %w", label, path, err)
	}
	return value, nil
}
