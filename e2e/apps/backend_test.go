package apps_test

import (
	"crypto/rand"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

const backendUser = "user page /me regexp `user=(\\w+)`"

// backend is a small app for the tests that need more requests than a real one
// can take, or that count and break its user page.
type backend struct {
	addr     string
	users    sync.Map     // cookie value to name
	asked    atomic.Int64 // requests for /me
	meBroken atomic.Bool
}

func startBackend(t *testing.T) *backend {
	app := &backend{}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, app.user(r)) })
	mux.HandleFunc("GET /form", func(w http.ResponseWriter, _ *http.Request) { app.setCookie(w, "") })
	mux.HandleFunc("GET /refresh", func(w http.ResponseWriter, r *http.Request) { app.setCookie(w, app.user(r)) })
	mux.Handle("GET /moved", http.RedirectHandler("/", http.StatusFound))
	mux.HandleFunc("/login", func(w http.ResponseWriter, r *http.Request) {
		app.setCookie(w, r.FormValue("user"))
		http.Redirect(w, r, "/", http.StatusSeeOther)
	})
	// As with PHP, this login keeps the cookie that the form set.
	mux.HandleFunc("GET /callback", func(w http.ResponseWriter, r *http.Request) {
		if c, err := r.Cookie("sid"); err == nil {
			app.users.Store(c.Value, r.FormValue("user"))
		}
		http.Redirect(w, r, "/", http.StatusFound)
	})
	mux.HandleFunc("GET /me", func(w http.ResponseWriter, r *http.Request) {
		app.asked.Add(1)
		if app.meBroken.Load() {
			http.Error(w, "broken", http.StatusInternalServerError)
			return
		}
		_, _ = io.WriteString(w, "user="+app.user(r))
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	app.addr = server.Listener.Addr().String()
	return app
}

func (app *backend) setCookie(w http.ResponseWriter, user string) {
	id := rand.Text()
	app.users.Store(id, user)
	http.SetCookie(w, &http.Cookie{Name: "sid", Value: id, Path: "/", HttpOnly: true})
}

func (app *backend) user(r *http.Request) string {
	c, err := r.Cookie("sid")
	if err != nil {
		return ""
	}
	user, _ := app.users.Load(c.Value)
	name, _ := user.(string)
	return name
}

// caddyfile serves the backend behind a session block with its user line, and any others.
func (app *backend) caddyfile(st store, lines ...string) string {
	return st.globalOptions() + "http:// {\n" + sessionBlock(append(lines, backendUser)...) + "reverse_proxy " + app.addr + "\n}\n"
}

// loginAs returns a new browser that is logged in to the backend.
func loginAs(t *testing.T, caddy *harness.Caddy, user string) *harness.Browser {
	t.Helper()
	b := caddy.Browser()
	b.PostForm("/login", url.Values{"user": {user}})
	wantHome(t, "after the login", b, user)
	return b
}

// wantHome checks whom the backend takes a browser for; "" is nobody.
func wantHome(t *testing.T, what string, b *harness.Browser, user string) {
	t.Helper()
	if resp := b.Get("/"); resp.Status != http.StatusOK || resp.Body != user {
		t.Fatalf("%s: status %d with the user %q, want 200 with %q", what, resp.Status, resp.Body, user)
	}
}
