// Package ops_test uses Caddy as an operator does: through health, metrics,
// logs, the admin API and the command line.
package ops_test

import (
	"crypto/rand"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

// patience bounds the waits whose length is not what a test is about.
const patience = time.Minute

// appAddr serves an app that names its user in a cookie, which can carry any text.
var appAddr string

func TestMain(m *testing.M) {
	// These tests mostly wait, so more of them fit than there are cores.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/login":
			w.Header().Add("Set-Cookie", "sid="+rand.Text()+"; Path=/; HttpOnly")
			w.Header().Add("Set-Cookie", "who="+url.PathEscape(r.FormValue("user"))+"; Path=/; HttpOnly")
		case "/logout":
			w.Header().Add("Set-Cookie", "who=; Path=/; Max-Age=0")
		case "/visit":
			w.Header().Add("Set-Cookie", "sid="+rand.Text()+"; Path=/; HttpOnly")
		}
	}))
	defer app.Close()
	appAddr = app.Listener.Addr().String()
	m.Run()
}

// site is the app on every host name, with more lines for its `session`.
func site(lines ...string) string {
	return fmt.Sprintf("http:// {\nlog\nsession {\nuser cookie who regexp (?s)(.+)\n%s\n}\nreverse_proxy %s\n}\n", strings.Join(lines, "\n"), appAddr)
}

// onRedis is the global options for a `redis` line.
func onRedis(target, secret string) string {
	return fmt.Sprintf("{\nsessions {\nredis %s\nsecret %s\n}\n}\n", target, secret)
}

const wiki = "wiki.example.com"

func browser(c *harness.Caddy, host string) *harness.Browser {
	b := c.Browser()
	b.BaseURL = fmt.Sprintf("http://%s:%d", host, c.Port)
	return b
}

func tryLogin(b *harness.Browser, user string) int {
	return b.PostForm("/login", url.Values{"user": {user}}).Status
}

// login returns a browser that is logged in to the wiki.
func login(t *testing.T, c *harness.Caddy, user string) *harness.Browser {
	t.Helper()
	b := browser(c, wiki)
	must(t, equal("status of a login", tryLogin(b, user), http.StatusOK))
	return b
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(harness.Root(), path))
	must(t, err)
	return string(text)
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	harness.Eventually(t, patience, func() error {
		err := check()
		if err != nil {
			time.Sleep(100 * time.Millisecond) // each try costs Caddy a log line
		}
		return err
	})
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

func equal[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s: got %#v, want %#v", what, got, want)
	}
	return nil
}

func contains(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("%q is not in:\n%s", part, text)
		}
	}
	return nil
}
