package caddysessions_test

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// An app does what a request's query says, and answers with what it saw:
//
//	login=NAME   set the cookie auth, which outlives its logout, like a signed one
//	adopt=NAME   log the cookie sid in without changing it, like plain PHP
//	logout       delete auth
//	set=LINE     send a Set-Cookie
//	header=K:V   send a header
//	status=N     send that status
//	pad=N        make the body N bytes longer
//	wait=GATE    wait before the header
//	stall=GATE   wait before the body ends
//
// It names the user in the header X-User, and on the page /me.
type app struct {
	*httptest.Server
	*http.ServeMux
	adopted sync.Map // sid → user
	retired sync.Map // values of auth that no longer work
	gates   sync.Map // name → *gate

	asked atomic.Int64                     // requests for /me
	page  atomic.Pointer[http.HandlerFunc] // if set, it serves /me
}

// seen is what the app saw of a request.
type seen struct {
	User, Cookie, URI string
	Headers           http.Header
}

func newApp(t *testing.T) *app {
	a := &app{ServeMux: http.NewServeMux()}
	a.HandleFunc("/", a.obey)
	a.HandleFunc("/me", func(w http.ResponseWriter, r *http.Request) {
		a.asked.Add(1)
		if page := a.page.Load(); page != nil {
			(*page)(w, r)
			return
		}
		a.me(w, r)
	})
	a.Server = httptest.NewServer(a.ServeMux)
	t.Cleanup(func() {
		a.CloseClientConnections()
		a.Close()
	})
	return a
}

func (a *app) me(w http.ResponseWriter, r *http.Request) {
	_, _ = fmt.Fprintf(w, `{"user":{"name":%q}}`, a.user(r))
}

func (a *app) setPage(page http.HandlerFunc) { a.page.Store(&page) }

func (a *app) failPage(status int) {
	a.setPage(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
}

func cookieOf(r *http.Request, name string) string {
	if c, err := r.Cookie(name); err == nil {
		return c.Value
	}
	return ""
}

func (a *app) user(r *http.Request) string {
	if user, ok := a.adopted.Load(cookieOf(r, "sid")); ok {
		return user.(string)
	}
	if _, ok := a.retired.Load(cookieOf(r, "auth")); ok {
		return ""
	}
	user, _, _ := strings.Cut(cookieOf(r, "auth"), ".")
	return user
}

func (a *app) obey(w http.ResponseWriter, r *http.Request) {
	q, header := r.URL.Query(), w.Header()
	saw := seen{a.user(r), strings.Join(r.Header["Cookie"], "\n"), r.RequestURI, r.Header}
	if q.Has("wait") {
		a.gate(q.Get("wait")).pass(r)
	}
	header["Set-Cookie"] = q["set"]
	header.Set("X-User", cmp.Or(q.Get("login"), q.Get("adopt"), a.user(r)))
	switch {
	case q.Has("login"):
		header.Add("Set-Cookie", "auth="+q.Get("login")+"."+rand.Text()+"; Path=/; HttpOnly")
	case q.Has("adopt"):
		a.adopted.Store(cookieOf(r, "sid"), q.Get("adopt"))
	case q.Has("logout"):
		header.Add("Set-Cookie", "auth=; Path=/; Expires=Thu, 01-Jan-70 00:00:01 GMT")
		header.Set("X-User", "")
	}
	for _, field := range q["header"] {
		name, value, _ := strings.Cut(field, ":")
		header.Set(name, value)
	}
	status, _ := strconv.Atoi(q.Get("status"))
	w.WriteHeader(cmp.Or(status, http.StatusOK))
	pad, _ := strconv.Atoi(q.Get("pad"))
	_ = json.NewEncoder(w).Encode(saw)
	_, _ = io.WriteString(w, strings.Repeat(" ", pad))
	if q.Has("stall") {
		w.(http.Flusher).Flush()
		a.gate(q.Get("stall")).pass(r)
	}
}

// A gate holds requests until it is opened.
type gate struct{ arrived, opened chan struct{} }

func (a *app) gate(name string) *gate {
	g, _ := a.gates.LoadOrStore(name, &gate{make(chan struct{}, 100), make(chan struct{})})
	return g.(*gate)
}

func (g *gate) pass(r *http.Request) {
	g.arrived <- struct{}{}
	select {
	case <-g.opened:
	case <-r.Context().Done():
	}
}

// inFlight starts n requests that wait at the gate "g", and returns once they
// are all there. Its result lets them finish, and returns their responses.
func (s *site) inFlight(n int, send func(i int) *response) (finish func() []*response) {
	s.Helper()
	g, responses, done := s.app.gate("g"), make([]*response, n), make(chan struct{})
	go func() {
		defer close(done)
		inParallel(n, func(i int) { responses[i] = send(i) })
	}()
	finish = sync.OnceValue(func() []*response {
		close(g.opened)
		<-done
		return responses
	})
	s.Cleanup(func() { finish() })
	for range n {
		s.await("a request reaches the app", g.arrived, patience)
	}
	return finish
}
