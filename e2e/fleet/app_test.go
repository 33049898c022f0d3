package fleet_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// startApp serves an app that keeps no state, so a login's cookie is good for
// ever and only Caddy can end it. It names its user in X-User.
func startApp(t *testing.T) (addr string) {
	set := func(w http.ResponseWriter, name, value string, maxAge int) {
		http.SetCookie(w, &http.Cookie{Name: name, Value: value, Path: "/", HttpOnly: true, MaxAge: maxAge})
	}
	get := func(r *http.Request, name string) string {
		if c, err := r.Cookie(name); err == nil {
			return c.Value
		}
		return ""
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/{$}", func(w http.ResponseWriter, r *http.Request) {
		user, _, _ := strings.Cut(get(r, "sid"), ".")
		_, _ = io.WriteString(w, user)
	})
	mux.HandleFunc("/login", func(w http.ResponseWriter, r *http.Request) {
		set(w, "sid", r.FormValue("user")+"."+rand.Text(), 0)
		w.Header().Set("X-User", r.FormValue("user"))
	})
	mux.HandleFunc("/logout", func(w http.ResponseWriter, _ *http.Request) {
		set(w, "sid", "", -1)
		w.Header().Set("X-User", "")
	})
	// This answers with the note that it was sent, and sets a new one.
	mux.HandleFunc("/note", func(w http.ResponseWriter, r *http.Request) {
		if text := r.FormValue("set"); text != "" {
			set(w, "note", text, 0)
		}
		_, _ = io.WriteString(w, get(r, "note"))
	})
	mux.HandleFunc("/stream", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = fmt.Fprint(w, "data: open\n\n")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}
