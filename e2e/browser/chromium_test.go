// These tests drive Chromium, which must be on PATH, against Caddy over HTTPS.
package browser_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/launcher"
	"github.com/go-rod/rod/lib/proto"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

// patience is how long any one thing may take in a browser.
const patience = time.Minute

// chromium is a running browser with a profile of its own.
type chromium struct {
	t       *testing.T
	addr    string // of its DevTools
	process *harness.Process
	browser *rod.Browser
}

func startChromium(t *testing.T) *chromium {
	t.Helper()
	port, home := harness.FreePort(t), t.TempDir()
	argv := []string{
		"chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--password-store=basic",
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-extensions",
		"--disable-breakpad", "--hide-scrollbars", "--user-data-dir=" + home + "/profile", fmt.Sprint("--remote-debugging-port=", port),
		// It can reach the tests' servers, and nothing else.
		"--no-proxy-server", "--ignore-certificate-errors",
		"--host-resolver-rules=MAP *.test 127.0.0.1, MAP *.example.com 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		// This ends the two minutes in which a new cookie with no SameSite goes with cross-site posts.
		"--enable-features=SameSiteDefaultChecksMethodRigorously",
		// A new process for each navigation would take most of the time.
		"--disable-site-isolation-trials", "--disable-features=BackForwardCache,ProactivelySwapBrowsingInstance,RenderDocument",
	}
	if os.Geteuid() == 0 {
		argv = append(argv, "--no-sandbox")
	}
	c := &chromium{t: t, addr: harness.Addr(port)}
	c.process = harness.StartProcess(t, home, []string{"HOME=" + home}, harness.Listening(c.addr), append(argv, "about:blank")...)
	c.connect()
	t.Cleanup(c.quit)
	return c
}

func (c *chromium) connect() {
	url, err := launcher.ResolveURL(c.addr)
	must(c.t, err)
	c.browser = rod.New().ControlURL(url).NoDefaultDevice()
	must(c.t, c.browser.Connect())
}

// quit closes the browser as its user would, which saves the lasting cookies.
func (c *chromium) quit() {
	_ = c.browser.Close() // it may exit before it answers
	harness.Eventually(c.t, patience, func() error {
		if c.process.Running() {
			return errors.New("the browser is still running")
		}
		return nil
	})
}

func (c *chromium) restart() {
	c.quit()
	c.process.Start()
	c.connect()
}

// A tab fails its test when anything goes wrong.
type tab struct {
	t    *testing.T
	page *rod.Page
}

// tab opens a tab on the browser's profile.
func (c *chromium) tab() *tab { return newTab(c.t, c.browser) }

// device opens a tab that shares no cookies with any other.
func (c *chromium) device(t *testing.T, userAgent string) *tab {
	t.Helper()
	private, err := c.browser.Incognito()
	must(t, err)
	t.Cleanup(func() { must(t, private.Close()) })
	b := newTab(t, private)
	must(t, b.page.SetUserAgent(&proto.NetworkSetUserAgentOverride{UserAgent: userAgent}))
	return b
}

func newTab(t *testing.T, browser *rod.Browser) *tab {
	t.Helper()
	page, err := browser.Page(proto.TargetCreateTarget{})
	must(t, err)
	must(t, page.WaitLoad())
	return &tab{t, page}
}

// navigate waits for the page that the action leads to.
func (b *tab) navigate(action func()) {
	b.t.Helper()
	page := b.page.Timeout(patience)
	defer page.CancelTimeout()
	loaded := page.WaitEvent(&proto.PageLoadEventFired{})
	action()
	loaded()
	must(b.t, page.GetContext().Err())
}

// open goes to a URL as if it had been typed.
func (b *tab) open(url string) *tab {
	b.t.Helper()
	b.navigate(func() {
		_, err := proto.PageNavigate{URL: url}.Call(b.page)
		must(b.t, err)
	})
	return b
}

// eval calls a JavaScript function in the page, and returns its awaited result.
func eval[T any](b *tab, function string, args ...any) (result T) {
	b.t.Helper()
	list, err := json.Marshal(append([]any{}, args...))
	must(b.t, err)
	page := b.page.Timeout(patience)
	defer page.CancelTimeout()
	answer, err := proto.RuntimeEvaluate{
		Expression: fmt.Sprintf("(%s)(...%s)", function, list), AwaitPromise: true, ReturnByValue: true, UserGesture: true,
	}.Call(page)
	must(b.t, err)
	if answer.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", function, answer.ExceptionDetails.Exception.Description)
	}
	must(b.t, json.Unmarshal([]byte(answer.Result.Value.JSON("", "")), &result))
	return result
}

// await calls a JavaScript function until it returns true.
func (b *tab) await(timeout time.Duration, function string) {
	b.t.Helper()
	harness.Eventually(b.t, timeout, func() error {
		if !eval[bool](b, function) {
			return errors.New("still false: " + function)
		}
		return nil
	})
}

// follow goes to a URL as a link on the page would.
func (b *tab) follow(url string) {
	b.t.Helper()
	b.navigate(func() { eval[any](b, `url => { location.href = url }`, url) })
}

// post submits a form that a script has added to the page.
func (b *tab) post(action string, fields map[string]string) {
	b.t.Helper()
	b.navigate(func() {
		eval[any](b, `(action, fields) => {
			const make = (tag, properties) => Object.assign(document.createElement(tag), properties)
			const form = make("form", {method: "post", action})
			form.append(...Object.entries(fields ?? {}).map(([name, value]) => make("input", {name, value})))
			document.body.appendChild(form).submit()
		}`, action, fields)
	})
}

// element returns the first match of a selector whose text matches a pattern.
func (b *tab) element(selector, pattern string) *rod.Element {
	b.t.Helper()
	el, err := b.page.Sleeper(rod.NotFoundSleeper).ElementR(selector, pattern)
	if err != nil {
		b.t.Fatalf("no %s with the text %q (%v) in:\n%s", selector, pattern, err, b.text())
	}
	return el.Sleeper(rod.DefaultSleeper).Timeout(patience)
}

// click uses the mouse on a link or a button, and waits for the next page.
func (b *tab) click(selector, pattern string) {
	b.t.Helper()
	el := b.element(selector, pattern)
	b.navigate(func() { must(b.t, el.Click(proto.InputMouseButtonLeft, 1)) })
}

// fill replaces the text of an input.
func (b *tab) fill(name, text string) {
	b.t.Helper()
	eval[any](b, `name => { const input = document.getElementsByName(name)[0]; input.value = ""; input.focus() }`, name)
	must(b.t, b.page.InsertText(text))
}

func (b *tab) text() string {
	b.t.Helper()
	return eval[string](b, `() => document.body.innerText`)
}

// texts returns the text of each element that matches the selector.
func (b *tab) texts(selector string) []string {
	b.t.Helper()
	return eval[[]string](b, `s => [...document.querySelectorAll(s)].map(e => e.innerText.trim())`, selector)
}

// want checks the page's HTTP status, and that it shows each of the phrases.
func (b *tab) want(status int, phrases ...string) {
	b.t.Helper()
	text := b.text()
	if got := eval[int](b, `() => performance.getEntriesByType("navigation")[0].responseStatus`); got != status {
		b.t.Fatalf("the status is %d, want %d; the page says:\n%s", got, status, text)
	}
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			b.t.Fatalf("the page lacks %q; it says:\n%s", phrase, text)
		}
	}
}

// origin returns the HTTPS origin of a host, once Caddy has its certificate.
func origin(caddy *harness.Caddy, host string) string {
	caddy.TLSConfig(host)
	return fmt.Sprintf("https://%s:%d", host, caddy.HTTPSPort)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
