package browser_test

import (
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/proto"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

var screenshots = flag.String("screenshots", "", "a directory in which to save pictures of the pages")

const (
	wiki = "wiki.example.com"
	shop = "shop.example.com"
	ops  = "ops.example.com"

	firefox = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"
	iPhone  = "Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/17.5 Mobile/15E148 Safari/604.1"
	windows = "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0.0.0 Safari/537.36"
	// markup is short enough to be shown whole as a device.
	markup = `<img src=x onerror="alert(1)">`

	// pageStart names an icon, or Chromium would fetch one, perhaps during the next page.
	pageStart = `<!doctype html><link rel="icon" href="data:,"><body>`

	// operator logs in to basic_auth with this password and its bcrypt hash.
	operator     = "bob:hiccup"
	operatorHash = "$2a$04$rssky7CcPglLdpt7FWeoCuvpMJBz5ryhhjWXKDzEV/32VrQp8KZma"
)

// oddNames are user names, and how a page must show each.
var oddNames = map[string]string{
	`<b>alice</b>"><script>alert(1)</script>`: `<b>alice</b>"><script>alert(1)</script>`,
	"alice\x1b[2J\u202e":                      `"alice\x1b[2J\u202e"`,
	"team/alice@example.com":                  "team/alice@example.com",
	"álice & bob + 100% #1?":                  "álice & bob + 100% #1?",
	"{http.request.host}":                     "{http.request.host}",
}

// A deployment is two tenants of an app that logs anyone in, and a dashboard.
type deployment struct {
	t     *testing.T
	caddy *harness.Caddy
}

func deploy(t *testing.T, globalOptions string) deployment {
	app := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if user := r.FormValue("login"); user != "" {
			http.SetCookie(w, &http.Cookie{Name: "login", Value: url.PathEscape(user), HttpOnly: true})
		}
		if login, err := r.Cookie("login"); err == nil {
			_, _ = fmt.Fprint(w, pageStart, "Hello, ", login.Value)
		} else {
			_, _ = fmt.Fprint(w, pageStart, "Hello, nobody")
		}
	})
	return deployment{t, harness.StartCaddy(t, globalOptions+wiki+", "+shop+` {
		session {
			user cookie login regexp (.+)
			devices /devices
		}
		reverse_proxy `+app+`
	}
	`+ops+` {
		basic_auth {
			bob `+operatorHash+`
		}
		session_dashboard
	}
	`+elsewhere+` {
		reverse_proxy `+app+`
	}`)}
}

// serve runs a backend until the test ends, and returns its address.
func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func (d deployment) url(host, path string) string { return origin(d.caddy, host) + path }

func (d deployment) loginURL(host, user string) string {
	return d.url(host, "/?login="+url.QueryEscape(user))
}

// login starts a session with no browser behind it.
func (d deployment) login(host, user, userAgent string) {
	b := d.caddy.HTTPSBrowser(host)
	b.Header.Set("User-Agent", userAgent)
	b.Get(d.loginURL(host, user))
}

// dashboard returns a tab on the dashboard, with the operator's password remembered.
func (d deployment) dashboard(c *chromium) *tab {
	b := c.device(d.t, firefox).open(strings.Replace(d.url(ops, "/"), "//", "//"+operator+"@", 1))
	return b.open(d.url(ops, "/"))
}

// wantSessions checks all the sessions that exist, each as "user at tenant".
func (d deployment) wantSessions(want ...string) {
	d.t.Helper()
	var got []string
	for _, s := range d.caddy.Admin.List("") {
		got = append(got, s.User+" at "+s.Tenant)
	}
	wantAll(d.t, "sessions", got, want...)
}

func wantAll(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Fatalf("the %s are %q, want %q", what, got, want)
	}
}

// tabTo presses Tab until the focus is visibly on a match of the selector.
func (b *tab) tabTo(selector string) {
	b.t.Helper()
	for range 50 {
		must(b.t, b.page.Keyboard.Type(input.Tab))
		if eval[bool](b, `s => document.activeElement.matches(s) && getComputedStyle(document.activeElement).outlineStyle != "none"`, selector) {
			return
		}
	}
	b.t.Fatalf("the Tab key does not reach %s", selector)
}

func (b *tab) enter() {
	b.t.Helper()
	b.navigate(func() { must(b.t, b.page.Keyboard.Type(input.Enter)) })
}

// wantPresentable checks the page in light and dark, on a desktop and a phone.
func (b *tab) wantPresentable(name string) {
	b.t.Helper()
	if loaded := eval[[]string](b, `() => performance.getEntriesByType("resource").map(r => r.name)`); len(loaded) > 0 {
		b.t.Errorf("the page loads %q", loaded)
	}
	for _, width := range []int{1150, 360} {
		for _, scheme := range []string{"light", "dark"} {
			must(b.t, b.page.SetViewport(&proto.EmulationSetDeviceMetricsOverride{Width: width, Height: 500}))
			must(b.t, proto.EmulationSetEmulatedMedia{Features: []*proto.EmulationMediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}.Call(b.page))
			if got := eval[int](b, `() => document.documentElement.scrollWidth`); got > width {
				b.t.Errorf("the page is %d px wide in a window of %d", got, width)
			}
			// A stylesheet that the policy refused would leave the background at zero.
			red := eval[int](b, `() => +getComputedStyle(document.body).backgroundColor.match(/\d+/)`)
			if red == 0 || red < 128 != (scheme == "dark") {
				b.t.Errorf("the %s background has a red of %d", scheme, red)
			}
			if *screenshots != "" {
				picture, err := b.page.Screenshot(true, nil)
				must(b.t, err)
				must(b.t, os.WriteFile(filepath.Join(*screenshots, fmt.Sprintf("%s-%s-%d.png", name, scheme, width)), picture, 0o600))
			}
		}
	}
}

// wantSealed checks that the tab's page runs no script, and cannot be cached or framed.
func (b *tab) wantSealed(sibling string) {
	b.t.Helper()
	if eval[bool](b, `() => {
		document.body.append(Object.assign(document.createElement("script"), {text: "window.ran = true"}))
		return "ran" in window
	}`) {
		b.t.Error("the page runs a script that was put into it")
	}
	page := eval[string](b, `() => location.href`)
	b.open(sibling)
	eval[any](b, subresources["frame"], page)
	tree, err := proto.PageGetFrameTree{}.Call(b.page)
	must(b.t, err)
	if frame := tree.FrameTree.ChildFrames[0].Frame; frame.UnreachableURL == "" {
		b.t.Errorf("another origin can frame %s", frame.URL)
	}

	var response proto.NetworkResponseReceived
	received := b.page.WaitEvent(&response)
	b.open(page)
	received()
	if got := response.Response.Headers["cache-control"].Str(); !strings.Contains(got, "no-store") {
		b.t.Errorf("Cache-Control is %q", got)
	}
}

// wantNoForgery posts a form to the tab's page from each of the other pages.
func (b *tab) wantNoForgery(fields map[string]string, others ...string) {
	b.t.Helper()
	page := eval[string](b, `() => location.href`)
	for _, other := range others {
		b.open(other).post(page, fields)
		b.want(http.StatusForbidden)
	}
	b.open(page)
}
