// Package apps starts unmodified web apps, and logs in to and out of them as a
// browser would. Each has the users alice and bob, a script in scripts/ and an
// entry in flows.json. Run ../install.sh first.
package apps

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

// Password is every user's password.
const Password = "correct-horse-9"

//go:embed flows.json
var flowsJSON []byte

// App is a running app.
type App struct {
	Flow
	Name   string
	Addr   string // host:port, for reverse_proxy
	Dir    string // its working directory
	Prefix string // the path that it lives under, such as /wiki, or ""
}

// Flow is an app's entry in flows.json. Its paths are relative to the app's prefix.
type Flow struct {
	// Session is the one line that the app needs in a session block.
	Session string `json:"session"`
	// Cookies has a path.Match pattern for each cookie of a remembered login.
	Cookies []string `json:"cookies"`

	LoginForm struct {
		Step
		UserField     string            `json:"user_field"`
		PasswordField string            `json:"password_field"`
		Remember      map[string]string `json:"remember"`
	} `json:"login"`
	LogoutForm Step `json:"logout"`
	// Me is a page that shows the login name, as the first group of Regex.
	Me struct {
		Path  string         `json:"path"`
		Regex *regexp.Regexp `json:"regex"`
	} `json:"me"`
}

// Step is a form, or a link with parameters.
type Step struct {
	Page   string            `json:"page"`   // the page that holds it, if that matters
	Scrape map[string]string `json:"scrape"` // for each field that Page fills in, a pattern
	Method string            `json:"method"`
	Path   string            `json:"path"`
	Fields map[string]string `json:"fields"`
}

// Start runs the named app with a fresh database until the test ends.
func Start(t testing.TB, name string) *App {
	t.Helper()
	return StartUnder(t, name, "")
}

// StartUnder is Start under a path prefix, for the apps that have a preset.
func StartUnder(t testing.TB, name, prefix string) *App {
	t.Helper()
	var flows map[string]Flow
	if err := json.Unmarshal(flowsJSON, &flows); err != nil {
		t.Fatal(err)
	}
	port := harness.FreePort(t)
	app := &App{Flow: flows[name], Name: name, Addr: harness.Addr(port), Dir: t.TempDir(), Prefix: prefix}
	env := []string{"PREFIX=" + prefix, fmt.Sprintf("SPARE_PORTS=%d %d", harness.FreePort(t), harness.FreePort(t))}
	script := filepath.Join(harness.Root(), "e2e", "apps", "scripts", name+".sh")
	probe := harness.NewBrowser(t, "http://"+app.Addr)
	ready := func() error {
		resp, err := probe.Try(harness.Request{URL: app.upstreamPath(app.LoginForm.Page)})
		if err == nil && resp.Status != http.StatusOK {
			err = fmt.Errorf("%s: status %d", resp.URL, resp.Status)
		}
		return err
	}
	harness.StartProcess(t, app.Dir, env, ready, script, "run", fmt.Sprint(port), app.Dir)
	return app
}

// stripsPrefix reports whether the app leaves it to the proxy to remove its prefix.
func (a *App) stripsPrefix() bool { return a.Name == "gitea" && a.Prefix != "" }

func (a *App) upstreamPath(path string) string {
	if a.stripsPrefix() {
		return path
	}
	return a.Prefix + path
}

// Proxy is the Caddyfile directive that serves the app.
func (a *App) Proxy() string {
	if a.stripsPrefix() {
		return "handle_path " + a.Prefix + "/* {\nreverse_proxy " + a.Addr + "\n}"
	}
	return "reverse_proxy " + a.Addr
}

// Login submits the login form with remember-me ticked, and returns the page that it leads to.
func (a *App) Login(t testing.TB, b *harness.Browser, user, password string) *harness.Response {
	t.Helper()
	form := a.LoginForm
	return a.Submit(t, b, form.Step, form.Remember, map[string]string{form.UserField: user, form.PasswordField: password})
}

// Logout uses the app's own logout.
func (a *App) Logout(t testing.TB, b *harness.Browser) {
	t.Helper()
	a.Submit(t, b, a.LogoutForm)
}

// WhoAmI returns the login name that the app shows to this browser, or "".
func (a *App) WhoAmI(t testing.TB, b *harness.Browser) string {
	t.Helper()
	resp := do(t, b, harness.Request{URL: a.Prefix + a.Me.Path})
	if match := a.Me.Regex.FindStringSubmatch(resp.Body); match != nil {
		return match[1]
	}
	return ""
}

// Submit takes a step, with any further fields, and returns the page that it leads to.
func (a *App) Submit(t testing.TB, b *harness.Browser, step Step, more ...map[string]string) *harness.Response {
	t.Helper()
	fields := url.Values{}
	for _, set := range append(more, step.Fields) {
		for name, value := range set {
			fields.Set(name, value)
		}
	}
	header := http.Header{}
	if step.Page != "" {
		page := do(t, b, harness.Request{URL: a.Prefix + step.Page})
		header.Set("Referer", page.URL.String())
		for name, pattern := range step.Scrape {
			fields.Set(name, Scrape(t, page, pattern))
		}
	}
	req := b.Form(a.Prefix+step.Path, fields)
	req.Header["Referer"] = header["Referer"]
	if step.Method == http.MethodGet {
		req = harness.Request{URL: withQuery(req.URL, req.Body), Header: header}
	}
	return do(t, b, req)
}

// Scrape returns the text that the first group of pattern finds in a page.
func Scrape(t testing.TB, page *harness.Response, pattern string) string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(page.Body)
	if match == nil {
		t.Fatalf("%s (status %d) has no match for %s", page.URL, page.Status, pattern)
	}
	return html.UnescapeString(match[1])
}

func withQuery(path, query string) string {
	switch {
	case query == "":
		return path
	case strings.Contains(path, "?"):
		return path + "&" + query
	}
	return path + "?" + query
}

// do fails on a server error, which must not pass for being logged out.
func do(t testing.TB, b *harness.Browser, req harness.Request) *harness.Response {
	t.Helper()
	resp, err := b.Try(req)
	if err != nil {
		t.Fatal(err)
	}
	if resp.Status >= http.StatusInternalServerError {
		t.Fatalf("%s: status %d: %.500s", resp.URL, resp.Status, resp.Body)
	}
	return resp
}
