package apps_test

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/pquerna/otp/totp"

	"github.com/caddysessions/caddy-sessions/e2e/apps"
	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

type fields = map[string]string

// form is a page's form that posts to the page itself, with these hidden fields.
func form(page string, hidden ...string) apps.Step {
	step := apps.Step{Page: page, Method: http.MethodPost, Path: page, Scrape: fields{}}
	for _, name := range hidden {
		step.Scrape[name] = `name="` + name + `"[^>]*? value="([^"]*)"`
	}
	return step
}

func (s *site) wantText(page *harness.Response, text string) {
	s.t.Helper()
	if !strings.Contains(page.Body, text) {
		s.t.Fatalf("%s (status %d) does not show %q", page.URL, page.Status, text)
	}
}

// The admin's index, which is the user page, would show the message and so use it up.
func djangoFlash(s *site) {
	b := s.login(s.browser(), "alice")
	page := s.app.Submit(s.t, b, form("/admin/auth/group/add/", "csrfmiddlewaretoken"), fields{"name": "editors"})
	s.wantText(page, "was added successfully")
}

func dokuwikiLoginByGET(s *site) {
	b := s.browser()
	b.Get("/doku.php?id=start&u=alice&p=" + apps.Password)
	s.wantListed("after a login by GET", "alice")
	s.wantUser("after a login by GET", b, "alice")
}

func giteaSecondFactor(s *site) {
	const enroll = "/user/settings/security/two_factor/enroll"
	first := s.login(s.browser(), "bob")
	secret := apps.Scrape(s.t, first.Get(enroll), `\b([A-Z2-7]{64})\b`)
	passcode := func(offset time.Duration) fields {
		code, err := totp.GenerateCode(secret, time.Now().Add(offset))
		if err != nil {
			s.t.Fatal(err)
		}
		return fields{"passcode": code}
	}
	s.app.Submit(s.t, first, form(enroll, "_csrf"), passcode(0))
	s.app.Logout(s.t, first)

	b := s.browser()
	s.wantText(s.app.Login(s.t, b, "bob", apps.Password), `name="passcode"`)
	s.wantListed("after the password")
	halfway := b.Clone()
	s.app.Submit(s.t, b, form("/user/two_factor", "_csrf"), passcode(-time.Hour))
	s.wantListed("after a wrong code")
	// Gitea takes the next period's code too, and each code only once.
	s.app.Submit(s.t, b, form("/user/two_factor", "_csrf"), passcode(30*time.Second))
	s.wantListed("after the right code", "bob")
	s.wantUser("after the right code", b, "bob")
	s.wantUser("a token from before the code", halfway, "")
}

// A user's server logs in through the hub by OAuth, and has a cookie of its own.
func jupyterServer(s *site) {
	b := s.login(s.browser(), "alice")
	lab := s.app.Prefix + "/user/alice/lab"
	b.Get(s.app.Prefix + "/hub/spawn")
	harness.Eventually(s.t, time.Minute, func() error {
		if page := b.Get(lab); page.Status != http.StatusOK || page.URL.Path != lab {
			return fmt.Errorf("%s leads to %s (status %d)", lab, page.URL.Path, page.Status)
		}
		return nil
	})
	s.wantListed("with a running server", "alice")

	status := harness.Request{URL: s.app.Prefix + "/user/alice/api/status", NoFollow: true}
	before := b.Do(status)
	wantRevoked(s.t, s.caddy, "user=alice", 1)
	after := withCookies(b, echoedCookies(before.Header)).Do(status)
	if before.Status != http.StatusOK || after.Status != http.StatusForbidden {
		s.t.Errorf("the server's API answers %d before the revocation and %d after it, want 200 and 403", before.Status, after.Status)
	}
}

// Tomcat answers 408 if a protected page is fetched between its form and the post.
func tomcatSecondTry(s *site) {
	b := s.browser()
	s.wantText(s.app.Login(s.t, b, "alice", "wrong-password"), "j_security_check")
	post := apps.Step{Method: http.MethodPost, Path: "/app/j_security_check"}
	page := s.app.Submit(s.t, b, post, fields{"j_username": "alice", "j_password": apps.Password})
	s.wantText(page, "Hello, alice!")
	s.wantListed("after the second try", "alice")
}

func tomcatPathID(s *site) {
	b := s.login(s.browser(), "alice")
	link := "/app/;jsessionid=" + s.appCookies(b)[0].Value
	wantRevoked(s.t, s.caddy, "user=alice", 1)
	s.wantText(s.browser().Get(link), "j_security_check")
	s.wantText(s.plainBrowser().Get(link), "Hello, alice!")
}
