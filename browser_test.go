package caddysessions_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
)

// A browser keeps cookies by name alone, and obeys SameSite. Whatever host it
// names, it connects to the test's Caddy.
type browser struct {
	s         *site
	origin    string
	version   int // of HTTP
	transport http.RoundTripper
	header    http.Header // sent with every request

	mu      sync.Mutex
	cookies []*http.Cookie
}

func (s *site) browser() *browser { return s.browserOn("http", s.plain, 1) }

var versions = []int{1, 2, 3}

func (s *site) secureBrowser(version int) *browser { return s.browserOn("https", s.secure, version) }

// over returns a copy of the browser that speaks another version of HTTP.
func (b *browser) over(version int) *browser {
	other := b.copied()
	if version != b.version {
		other.version, other.transport = version, b.s.secureBrowser(version).transport
	}
	return other
}

func (s *site) browserOn(scheme, addr string, version int) *browser {
	b := &browser{s: s, origin: scheme + "://" + s.host, version: version, header: http.Header{}}
	config := &tls.Config{RootCAs: s.roots}
	if version == 3 {
		t := &http3.Transport{TLSClientConfig: config, DisableCompression: true}
		t.Dial = func(ctx context.Context, _ string, tc *tls.Config, qc *quic.Config) (*quic.Conn, error) {
			return quic.DialAddrEarly(ctx, addr, tc, qc)
		}
		s.Cleanup(func() { _ = t.Close() })
		b.transport = t
		return b
	}
	t := &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: version == 2, DisableCompression: true}
	t.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", addr)
	}
	s.Cleanup(t.CloseIdleConnections)
	b.transport = t
	return b
}

// loggedIn returns a new browser in which the user has logged in.
func (s *site) loggedIn(user string) *browser {
	s.Helper()
	return s.browser().login(user)
}

func (b *browser) login(user string) *browser {
	b.s.Helper()
	b.post("/?status=303&login=" + user).is(http.StatusSeeOther)
	return b
}

// copied returns another browser that has this one's cookies.
func (b *browser) copied() *browser {
	return &browser{s: b.s, origin: b.origin, version: b.version, transport: b.transport, header: b.header.Clone(), cookies: b.held()}
}

func (b *browser) held() []*http.Cookie {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.cookies)
}

func (b *browser) cookie(name string) string { return named(b.held(), name).Value }
func (b *browser) token() string             { return b.cookie("caddy_session") }

// named returns the cookie of that name, or an empty one.
func named(cookies []*http.Cookie, name string) *http.Cookie {
	if i := slices.IndexFunc(cookies, func(c *http.Cookie) bool { return c.Name == name }); i >= 0 {
		return cookies[i]
	}
	return new(http.Cookie)
}

func (b *browser) keep(cookies ...*http.Cookie) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, c := range cookies {
		if i := slices.Index(b.cookies, named(b.cookies, c.Name)); i >= 0 {
			b.cookies[i] = c
		} else {
			b.cookies = append(b.cookies, c)
		}
	}
	b.cookies = slices.DeleteFunc(b.cookies, func(c *http.Cookie) bool { return c.MaxAge < 0 || c.Value == "" })
}

// restart drops the cookies that have no expiry.
func (b *browser) restart() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cookies = slices.DeleteFunc(b.cookies, func(c *http.Cookie) bool { return c.MaxAge == 0 })
}

// An option changes a request.
type option func(*http.Request)

func param(name, value string) option {
	return func(r *http.Request) { r.URL.RawQuery += "&" + name + "=" + url.QueryEscape(value) }
}

// sets has the app send a Set-Cookie line.
func sets(line string) option { return param("set", line) }

// hides has the app set an HttpOnly cookie for the whole site.
func hides(pair string) option { return sets(pair + "; Path=/; HttpOnly") }

func sends(name, value string) option { return func(r *http.Request) { r.Header.Add(name, value) } }
func onHost(host string) option       { return func(r *http.Request) { r.Host = host } }

var crossSite = sends("Sec-Fetch-Site", "cross-site")

func (b *browser) request(method, target string, options ...option) *http.Request {
	// A request that hangs must fail its own test, not the whole run.
	ctx, cancel := context.WithTimeout(b.s.Context(), 2*patience)
	b.s.Cleanup(cancel)
	r := must(http.NewRequestWithContext(ctx, method, b.origin+target, nil))
	r.Header = b.header.Clone()
	for _, o := range options {
		o(r)
	}
	var pairs []string
	for _, c := range b.held() {
		if r.Header.Get("Sec-Fetch-Site") != "cross-site" || c.SameSite == http.SameSiteNoneMode ||
			c.SameSite != http.SameSiteStrictMode && method == http.MethodGet {
			pairs = append(pairs, c.Name+"="+c.Value)
		}
	}
	if pairs != nil {
		r.Header["Cookie"] = append([]string{strings.Join(pairs, "; ")}, r.Header["Cookie"]...)
	}
	return r
}

// open returns a response whose body is still to be read. Like send, it may be
// called from any goroutine.
func (b *browser) open(r *http.Request) *response {
	b.s.Helper()
	res, err := b.transport.RoundTrip(r)
	if err != nil {
		b.s.Errorf("%s %s: %v", r.Method, r.URL, err)
		res = &http.Response{Body: http.NoBody}
	}
	b.s.Cleanup(func() { _ = res.Body.Close() })
	b.keep(res.Cookies()...)
	return &response{Response: res, s: b.s}
}

func (b *browser) send(method, target string, options ...option) *response {
	b.s.Helper()
	return b.open(b.request(method, target, options...)).read()
}

func (b *browser) get(target string, options ...option) *response {
	b.s.Helper()
	return b.send(http.MethodGet, target, options...)
}

func (b *browser) post(target string, options ...option) *response {
	b.s.Helper()
	return b.send(http.MethodPost, target, options...)
}

// is checks whom the app takes the browser for.
func (b *browser) is(user string) {
	b.s.Helper()
	b.s.equal("the app's user", b.get("/").is(http.StatusOK).User, user)
}

type response struct {
	*http.Response
	seen
	s    *site
	body string
}

func (r *response) read() *response {
	r.s.Helper()
	body, err := io.ReadAll(r.Body)
	if err != nil {
		r.s.Errorf("reading the body: %v", err)
	}
	r.body = string(body)
	_ = json.Unmarshal(body, &r.seen) // not every response is the app's
	return r
}

func (r *response) is(status int) *response {
	r.s.Helper()
	r.s.equal("status", r.StatusCode, status)
	return r
}

// carried checks the Cookie header that the app got.
func (r *response) carried(want string) {
	r.s.Helper()
	r.s.equal("the app's cookies", r.is(http.StatusOK).Cookie, want)
}

// pairs returns the cookies that the app got, but for auth, in order of name.
func (r *response) pairs() string {
	pairs := slices.DeleteFunc(strings.Split(r.Cookie, "; "), func(p string) bool { return strings.HasPrefix(p, "auth=") })
	slices.Sort(pairs)
	return strings.Join(pairs, "; ")
}

func (r *response) set(name string) *http.Cookie { return named(r.Cookies(), name) }

func (r *response) setsNothing() *response {
	r.s.Helper()
	r.s.equal("Set-Cookie", strings.Join(r.Header["Set-Cookie"], "\n"), "")
	return r
}
