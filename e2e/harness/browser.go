package harness

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// Browser is one browser profile. It keeps cookies byte for byte, and sends
// them to every host and port, as if one load balancer stood before them all.
// Any host name leads to loopback. It is safe for concurrent use.
type Browser struct {
	BaseURL   string      // what relative URLs resolve against
	Header    http.Header // sent with every request
	Transport *http.Transport

	t       testing.TB
	mu      sync.Mutex
	cookies []Cookie
	history []*Response
}

// Request is what Do sends. Only URL is required.
type Request struct {
	Method   string
	URL      string      // absolute, or relative to BaseURL
	Header   http.Header // a Cookie or Host here replaces the browser's own
	Body     string
	NoFollow bool // return a redirect rather than follow it
}

// Response is a response that has been read to its end.
type Response struct {
	URL    *url.URL
	Status int
	Header http.Header
	Body   string
}

// NewBrowser returns a profile with no cookies.
func NewBrowser(t testing.TB, baseURL string) *Browser {
	transport := &http.Transport{DialContext: dialLoopback, MaxIdleConnsPerHost: 32, DisableCompression: true}
	t.Cleanup(transport.CloseIdleConnections)
	return &Browser{t: t, BaseURL: baseURL, Transport: transport, Header: http.Header{
		"User-Agent":      {"Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"},
		"Accept":          {"text/html,*/*"},
		"Accept-Language": {"en"},
	}}
}

func dialLoopback(ctx context.Context, network, addr string) (net.Conn, error) {
	_, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	// A redirect to a default port must not reach a server that no test started.
	if n, _ := strconv.Atoi(port); n < lowestPort {
		return nil, fmt.Errorf("%s is not a port of the tests", addr)
	}
	return new(net.Dialer).DialContext(ctx, network, "127.0.0.1:"+port)
}

// Clone returns another profile with a copy of this one's cookies, as a thief would have.
func (b *Browser) Clone() *Browser {
	return &Browser{t: b.t, BaseURL: b.BaseURL, Header: b.Header.Clone(), Transport: b.Transport, cookies: b.Cookies()}
}

// Get fetches a page and follows redirects.
func (b *Browser) Get(target string) *Response {
	b.t.Helper()
	return b.Do(Request{URL: target})
}

// PostForm submits a form from BaseURL's origin and follows redirects.
func (b *Browser) PostForm(target string, fields url.Values) *Response {
	b.t.Helper()
	return b.Do(b.Form(target, fields))
}

// Form is the request that PostForm sends.
func (b *Browser) Form(target string, fields url.Values) Request {
	return Request{Method: http.MethodPost, URL: target, Body: fields.Encode(), Header: http.Header{
		"Content-Type": {"application/x-www-form-urlencoded"},
		"Origin":       {b.BaseURL},
	}}
}

// Do sends a request and returns the last response. It fails the test if none comes.
func (b *Browser) Do(req Request) *Response {
	b.t.Helper()
	resp, err := b.Try(req)
	must(b.t, err)
	return resp
}

// Try is Do that returns the error, for use in other goroutines.
func (b *Browser) Try(req Request) (*Response, error) {
	at, err := url.Parse(b.BaseURL)
	if err != nil {
		return nil, err
	}
	for range 20 {
		if at, err = at.Parse(req.URL); err != nil {
			return nil, err
		}
		resp, err := b.exchange(at, req)
		if err != nil {
			return nil, err
		}
		req.URL = resp.Header.Get("Location")
		if req.NoFollow || req.URL == "" || resp.Status/100 != 3 {
			return resp, nil
		}
		if resp.Status < http.StatusTemporaryRedirect {
			req = Request{URL: req.URL}
		}
	}
	return nil, fmt.Errorf("redirect loop at %s", at)
}

// History returns the latest responses (up to 1,000), redirects included, oldest first.
func (b *Browser) History() []*Response {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.history)
}

func (b *Browser) exchange(at *url.URL, r Request) (*Response, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, r.Method, at.String(), strings.NewReader(r.Body))
	if err != nil {
		return nil, err
	}
	path := cmp.Or(at.EscapedPath(), "/")
	req.Header = b.Header.Clone()
	if cookies := b.CookieHeader(path); cookies != "" {
		req.Header.Set("Cookie", cookies)
	}
	maps.Copy(req.Header, r.Header)
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)

	raw, err := b.Transport.RoundTrip(req)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", req.Method, at, err)
	}
	for _, line := range raw.Header.Values("Set-Cookie") {
		b.SetCookie(ParseSetCookie(line, path))
	}
	body, err := readBody(raw)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", req.Method, at, err)
	}
	resp := &Response{URL: at, Status: raw.StatusCode, Header: raw.Header, Body: string(body)}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.history = append(b.history[max(0, len(b.history)-999):], resp)
	return resp, nil
}
