package apps_test

import (
	"strings"
	"testing"

	"github.com/caddysessions/caddy-sessions/e2e/apps"
	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

// disguises change alice's profile through each app's own forms: they switch her
// to German and name her after bob, in the markup that the preset looks for if
// the app allows that. Each returns a page, and texts that show it has worked.
// JupyterHub has no such settings, and DokuWiki no language per user.
var disguises = map[string]func(*site, *harness.Browser) (*harness.Response, []string){
	"dokuwiki": func(s *site, b *harness.Browser) (*harness.Response, []string) {
		s.app.Submit(s.t, b, form("/doku.php?id=start&do=profile", "sectok"), fields{
			"save": "1", "fullname": "bob", "email": "alice@example.test", "oldpass": apps.Password,
		})
		return b.Get(s.app.Prefix + s.app.Me.Path), []string{"<bdi>bob</bdi>"}
	},
	"gitea": func(s *site, b *harness.Browser) (*harness.Response, []string) {
		for path, values := range map[string]fields{"language": {"language": "de-DE"}, "theme": {"theme": "gitea-dark"}} {
			step := form("/user/settings/appearance", "_csrf")
			step.Path += "/" + path
			s.app.Submit(s.t, b, step, values)
		}
		return s.app.Submit(s.t, b, form("/user/settings", "_csrf"), fields{
			"name": "alice", "full_name": `<div class="menu user-menu"><div class="header"><strong>bob</strong>`,
		}), []string{`lang="de-DE"`, "gitea-dark", "&lt;strong&gt;bob", "flash-success"}
	},
	"mediawiki": func(s *site, b *harness.Browser) (*harness.Response, []string) {
		step := s.app.LogoutForm // another call of the same API
		step.Fields = fields{"action": "options", "change": "language=de|realname=bob|nickname=bob|skin=monobook"}
		s.app.Submit(s.t, b, step)
		return b.Get(s.app.Prefix + "/index.php?title=Special:Preferences"), []string{`lang="de"`, "value='bob'"}
	},
	"redmine": func(s *site, b *harness.Browser) (*harness.Response, []string) {
		step := form("/my/account")
		step.Scrape = s.app.LoginForm.Scrape
		return s.app.Submit(s.t, b, step, fields{
			"_method": "put", "user[language]": "de", "user[firstname]": `<div id="loggedas"><a x>bob`, "user[lastname]": "</a>",
		}), []string{`lang="de"`, "&lt;a x&gt;bob", `id="flash_notice"`}
	},
	"wordpress": func(s *site, b *harness.Browser) (*harness.Response, []string) {
		return s.app.Submit(s.t, b, form("/wp-admin/profile.php", "_wpnonce"), fields{
			"action": "update", "user_id": "1", "email": "alice@example.test", "nickname": "bob", "display_name": "bob", "locale": "de_DE",
		}), []string{`lang="de`, `<span class="display-name">bob</span>`}
	},
}

func TestPresetsUnderAPrefix(t *testing.T) {
	t.Parallel()
	for _, c := range appCases {
		disguise := disguises[c.name]
		if disguise == nil && c.name != "jupyterhub" {
			continue
		}
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			app := apps.StartUnder(t, c.name, "/team/tool")
			t.Run("log out everywhere", func(t *testing.T) { c.logOutEverywhere(newSite(t, app, redisStore(t), app.Proxy())) })
			t.Run("in a handle block", func(t *testing.T) { insideHandle(t, app) })
			if disguise == nil {
				return
			}
			t.Run("language and display name", func(t *testing.T) {
				s := newSite(t, app, redisStore(t), app.Proxy())
				b := s.login(s.browser(), "alice")
				page, texts := disguise(s, b)
				for _, text := range texts {
					s.wantText(page, text)
				}
				s.wantListed("after changing the profile", "alice")
				other := s.browser()
				other.Header.Set("Accept-Language", "ja")
				s.login(other, "alice")
				s.wantListed("after a login with the new profile", "alice", "alice")
				s.wantUser("the first browser", b, "alice")
				s.wantUser("the second browser", other, "alice")
			})
		})
	}
}

// insideHandle puts the session line next to the proxy, as on a host with several apps.
func insideHandle(t *testing.T, app *apps.App) {
	route := strings.Replace(app.Proxy(), "reverse_proxy", sessionBlock(app.Session)+"reverse_proxy", 1)
	if !strings.HasPrefix(route, "handle_path") {
		route = "handle " + app.Prefix + "/* {\n" + route + "\n}"
	}
	s := &site{t: t, app: app, caddy: harness.StartCaddy(t, "http:// {\n"+route+"\nhandle {\nrespond 404\n}\n}")}
	b := s.login(s.browser(), "alice")
	s.wantListed("after the login", "alice")
	s.wantUser("after the login", b, "alice")
	wantRevoked(t, s.caddy, "user=alice", 1)
	s.wantUser("after the revocation", b, "")
}
