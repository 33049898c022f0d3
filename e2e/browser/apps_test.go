package browser_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/go-rod/rod/lib/proto"

	"github.com/caddysessions/caddy-sessions/e2e/apps"
	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

// loginTo serves a real app behind the plugin, and logs alice in with its own form.
func loginTo(t *testing.T, browser *chromium, name string) (caddy *harness.Caddy, b *tab, base string) {
	app := apps.Start(t, name)
	caddy = harness.StartCaddy(t, wiki+" {\nsession {\n"+app.Session+"\n}\n"+app.Proxy()+"\n}")
	base = origin(caddy, wiki)
	b = browser.device(t, firefox).open(base + app.LoginForm.Path)
	// Typing would race with the scripts that move the focus.
	b.navigate(func() {
		eval[any](b, `(userField, passwordField, password) => {
			const {form} = document.getElementsByName(userField)[0]
			form[userField].value = "alice"
			form[passwordField].value = password
			form.requestSubmit()
		}`, app.LoginForm.UserField, app.LoginForm.PasswordField, apps.Password)
	})
	if n := len(caddy.Admin.List("user=alice")); n != 1 {
		t.Fatalf("alice has %d sessions; the page says:\n%s", n, b.text())
	}
	return caddy, b, base
}

func TestScriptsOfRealApps(t *testing.T) {
	browser := startChromium(t)

	t.Run("Django's AJAX CSRF pattern", func(t *testing.T) {
		_, b, base := loginTo(t, browser, "django")
		const addGroup = `async (name, withToken) => {
			const headers = withToken ? {"X-CSRFToken": (await cookieStore.get("csrftoken")).value} : {}
			return (await fetch("/admin/auth/group/add/", {method: "POST", headers, body: new URLSearchParams({name})})).status
		}`
		if status := eval[int](b, addGroup, "strangers", false); status != http.StatusForbidden {
			t.Errorf("a post without the token gets %d", status)
		}
		eval[int](b, addGroup, "editors", true)
		wantAll(t, "groups", b.open(base+"/admin/auth/group/").texts("#result_list tbody a"), "editors")
	})

	t.Run("WordPress's preferences", func(t *testing.T) {
		_, b, base := loginTo(t, browser, "wordpress")
		// In a narrower window, the button changes another setting.
		must(t, b.page.SetViewport(&proto.EmulationSetDeviceMetricsOverride{Width: 1280, Height: 800}))
		// Its script writes a cookie, and PHP reads it on the next page.
		for _, want := range []bool{true, false} {
			eval[any](b, `() => new Promise(jQuery).then(() => document.getElementById("collapse-button").click())`)
			b.open(base + "/wp-admin/tools.php")
			folded := eval[bool](b, `async () => /<body class="[^"]* folded/.test(await (await fetch(location)).text())`)
			if folded != want {
				t.Fatalf("PHP takes the menu for folded: %v, want %v", folded, want)
			}
		}
	})

	t.Run("a Jupyter terminal", func(t *testing.T) {
		caddy, b, base := loginTo(t, browser, "jupyterhub")
		eval[any](b, `() => {
			window.hub = (path, method) => fetch("/hub/api/" + path, {method, headers: {"X-XSRFToken": jhdata.xsrf_token}})
			return hub("users/alice/server", "POST")
		}`)
		b.await(patience, `async () => (await (await hub("user", "GET")).json()).server != null`)
		b.open(base + "/user/alice/lab")
		eval[any](b, `async () => {
			const headers = {"X-XSRFToken": document.cookie.match(/\b_xsrf=([^;]*)/)[1]}
			const {name} = await (await fetch("/user/alice/api/terminals", {method: "POST", headers})).json()
			window.output = ""
			window.terminal = new WebSocket("/user/alice/terminals/websocket/" + name)
			terminal.onmessage = event => { output += event.data }
			terminal.onopen = () => terminal.send(JSON.stringify(["stdin", "echo $((111 * 111))\r"]))
		}`)
		b.await(patience, `() => output.includes("12321") && terminal.readyState == WebSocket.OPEN`)
		caddy.Admin.Revoke("user=alice")
		b.await(10*time.Second, `() => terminal.readyState == WebSocket.CLOSED`)
	})
}
