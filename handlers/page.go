package handlers

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddysessions/caddy-sessions/session"
	"github.com/caddysessions/caddy-sessions/session/jar"
)

const (
	pageTimeout = 10 * time.Second
	maxPageSize = 4 << 20
)

// ask has the user page name the user of the jar with the change applied, and
// adds the verdict to the change.
func (e *exchange) ask(c *session.Change) {
	now := e.manager.Now()
	j := e.visit.Jar().With(c.Cookies, now)
	c.Verdict, c.User = session.Answered, ""
	if !e.source.unmarked(j) {
		origin := e.origin
		page := e.pageURL(j)
		origin.Path = page.EscapedPath()
		p := e.fetch(page, j.Header(&jar.Request{Origin: origin, Now: now, Passed: e.passed}))
		c.Cookies = append(c.Cookies, rotated(j, p.header, origin, now)...)
		if err := p.answered(); err != nil {
			e.logger.Warn("the user page gave no answer; it must answer 200, a redirect, 401 or 403",
				zap.String("path", page.Path), zap.Error(err))
			c.Verdict = session.Open
		} else if p.status == http.StatusOK {
			c.User = e.source.inPage(p.body)
		}
	}
	if s := e.visit.Session(); s != nil && c.User == "" && e.source.remember != nil && newest(j, e.source.remember) != nil {
		c.User = s.User
	}
}

// pageURL returns the user page's URL, as a browser would ask for it.
func (e *exchange) pageURL(j jar.Jar) *url.URL {
	page, _ := url.ParseRequestURI(e.source.Path) // checked when it was compiled
	var prefix string
	if e.source.marker != nil {
		prefix = strings.TrimSuffix(strings.TrimSuffix(newest(j, e.source.marker).Path, e.source.markerPath), "/")
	}
	if stripped := e.repl.ReplaceAll(e.prefix, ""); prefix == "" && !strings.HasPrefix(page.Path, stripped+"/") {
		prefix = stripped
	}
	if prefixed, err := url.ParseRequestURI(prefix + e.source.Path); err == nil {
		return prefixed
	}
	return page
}

// rotated returns the cookies of the page's response that must go into the jar.
//
// The browser never sees that response, so as a rule the jar must not either:
// it would lose a flash message kept in a cookie. But an app that has swapped
// one random id for another no longer takes the old one, and that shows as a
// new value of the same length.
func rotated(j jar.Jar, header http.Header, from jar.Origin, now int64) []jar.Cookie {
	length := func(value string) int { return len(value) - 2*strings.Count(value, "%") }
	var swapped, added []jar.Cookie
	for _, line := range header["Set-Cookie"] {
		c, err := jar.Parse(line, from, now, clockSkew(header, now))
		if err != nil || c.Expired(now) {
			continue
		}
		switch old := j.Find(&c); {
		case old == nil && c.HTTPOnly && len(c.Value) >= minCredential:
			c.Mode = jar.Hide
			added = append(added, c)
		case old != nil && old.Mode == jar.Hide && old.Value != c.Value && length(old.Value) == length(c.Value):
			c.Mode = jar.Hide
			swapped = append(swapped, c)
		}
	}
	if swapped == nil {
		return nil
	}
	return append(swapped, added...)
}

// pageHeaders are all that the page is told of the request: what an app may
// bind a session to. A thief could use any other to make the page look anonymous.
var pageHeaders = []string{"User-Agent", "Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-Ip"}

// fetch requests the page through the whole server, so that it takes the route
// that a browser's request would.
func (e *exchange) fetch(page *url.URL, cookies string) (p *probe) {
	p = &probe{header: make(http.Header)}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(e.r.Context()), pageTimeout)
	defer cancel()
	r := (&http.Request{
		Method: http.MethodGet, URL: page, RequestURI: page.RequestURI(),
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Host: e.r.Host, RemoteAddr: e.r.RemoteAddr, TLS: e.r.TLS, Body: http.NoBody,
		Header: http.Header{"Accept": {"text/html,*/*"}, "Accept-Encoding": {"identity"}, "Sec-Fetch-Mode": {"navigate"}},
	}).WithContext(context.WithValue(ctx, probeKey{}, p))
	if e.source.JSON != "" {
		r.Header.Set("Accept", "application/json,*/*")
	}
	// Authorization is for Caddy's own authentication: see pass.
	for _, name := range slices.Concat(pageHeaders, e.server.ClientIPHeaders, []string{"Authorization"}) {
		if values := e.r.Header.Values(name); values != nil {
			r.Header[http.CanonicalHeaderKey(name)] = slices.Clone(values)
		}
	}
	setCookieHeader(r.Header, cookies)

	defer func() {
		if v := recover(); v == http.ErrAbortHandler {
			p.err = errors.New("the response was cut short")
		} else if v != nil {
			panic(v)
		}
	}()
	e.server.ServeHTTP(p, r)
	return p
}

// A probe records the user page's response.
type probe struct {
	header  http.Header
	status  int
	body    []byte
	reached bool
	err     error
}

type probeKey struct{}

// pass is all that the session handler does with the request for the page.
func (p *probe) pass(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	p.reached = true
	caddyhttp.SetVar(r.Context(), caddyhttp.LogSkipVar, true)
	if id, _ := r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer).GetString("http.auth.user.id"); id == "" {
		r.Header.Del("Authorization") // the app would name its owner, not the jar's
	}
	err := next.ServeHTTP(w, r)
	if failed, ok := errors.AsType[caddyhttp.HandlerError](err); err != nil && (!ok || !isRefusal(failed.StatusCode)) {
		p.err = err // whatever handle_errors makes of it
	}
	return err
}

func isRefusal(status int) bool {
	return status == http.StatusUnauthorized || status == http.StatusForbidden
}

// answered returns why the response says nothing about the user, if it does not.
func (p *probe) answered() error {
	switch {
	case p.err != nil, p.status == http.StatusOK:
		return p.err
	case !p.reached:
		return fmt.Errorf("status %d from a handler before session", p.status)
	case isRedirect(p.status), isRefusal(p.status):
		return nil
	}
	return fmt.Errorf("status %d", p.status)
}

func (p *probe) Header() http.Header { return p.header }

func (p *probe) WriteHeader(status int) {
	if p.status == 0 && status >= http.StatusOK {
		p.status = status
	}
}

func (p *probe) Write(data []byte) (int, error) {
	if p.WriteHeader(http.StatusOK); len(p.body)+len(data) > maxPageSize {
		p.err = fmt.Errorf("the page is larger than %d bytes", maxPageSize)
		return 0, p.err
	}
	p.body = append(p.body, data...)
	return len(data), nil
}

func (p *probe) Flush() {}
