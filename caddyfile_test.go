package caddysessions_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddytest"
)

func adaptCaddyfile(text string) ([]byte, error) {
	config, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(text), map[string]any{"filename": "Caddyfile"})
	return config, err
}

func validateJSON(config []byte) error {
	var c caddy.Config
	if err := json.Unmarshal(config, &c); err != nil {
		return err
	}
	return caddy.Validate(&c)
}

// Each file has a Caddyfile, ten dashes, and the JSON that it stands for.
func TestCaddyfileAdapts(t *testing.T) {
	files, _ := filepath.Glob("testdata/caddyfile/*.txt")
	if len(files) == 0 {
		t.Fatal("no files")
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		caddyfile, want, _ := strings.Cut(string(text), "----------\n")
		for _, eol := range []string{"\n", "\r\n"} {
			if !caddytest.CompareAdapt(t, "Caddyfile", strings.ReplaceAll(caddyfile, "\n", eol), "caddyfile", strings.TrimSpace(want)) {
				t.Errorf("%s differs", file)
			}
		}
	}
}

func TestCaddyfileMistakesNameTheLineAndTheFix(t *testing.T) {
	const secret = "secret {env.S}\n"
	// Both blocks start on line 2.
	site := func(lines string) string { return ":80 {\nsession {\n" + lines + "\n}\n}\n" }
	global := func(lines string) string { return "{\nsessions {\n" + lines + "\n}\n}\n" }
	for _, tc := range []struct{ caddyfile, line, want string }{
		{site("idle 1h"), "3", "choose from app, cookie_domain"},
		{site("lifetime 1h\nlifetime 2h"), "4", "given twice"},
		{site("lifetime 3600"), "3", "such as 30s"},
		{site("lifetime"), "3", "takes 1 value"},
		{site("idle_timeout 2d"), "2", "raise lifetime"},
		{site("app wordperfect"), "2", "choose from dokuwiki, gitea"},
		{site("user form login"), "3", "user takes one of"},
		{site("user page me json name"), "3", "page </path>"},
		{site("user header X-User json name"), "3", "user takes one of"},
		{site("user value alice"), "3", "{placeholder}"},
		{site("user cookie a regexp ^x$"), "3", "needs a group"},
		{site("user cookie a regexp ("), "3", "missing closing )"},
		{site("user cookie a jwt sub\npass a"), "2", "take it out of pass"},
		{site("hide a.b\npass A_B"), "2", "more than one of"},
		{site("hide a,b"), "2", "separate names with spaces"},
		{site("hide a {\nb\n}"), "3", "unknown option"},
		{site("max_sessions 2"), "2", "add an `app` or `user` line"},
		{site("app gitea\nmax_sessions 0"), "4", "at least 1"},
		{site("app gitea\nmax_sessions 2 oldest"), "2", "evict_oldest or refuse"},
		{site("app gitea\ndevices devices"), "2", "such as /devices"},
		{site("passive @undefined"), "3", "defined in this site"},
		{site("cookie_name a;b"), "2", "use letters"},
		{site("cookie_domain co.uk"), "2", "like example.com"},
		{site("cookie_domain https://example.com"), "2", "no scheme"},
		{site("cookie_name __Host-s\ncookie_domain example.com"), "2", "__Secure-"},
		{":80 {\nsession wordpress\n}\n", "2", "go in a block"},
		{"{\nsessions\nsessions\n}\n", "3", "merge the two"},
		{global("redis redis://localhost"), "2", "openssl rand"},
		{global("secret hunter2"), "3", "openssl rand"},
		{global(secret + "redis redis://localhost\nembedded a.db"), "2", "keep one"},
		{global(secret + "redis localhost:6379"), "4", "redis://host:port"},
		{global(secret + "redis redis://u:hunter2%@localhost"), "4", "`password` line"},
		{global(secret + "redis sentinel main"), "4", "<host:port>"},
		{global(secret + "redis cluster a b"), "4", "host:port"},
		{global(secret + "redis cluster a:1 {\ndb 1\n}"), "4", "use key_prefix"},
		{global(secret + "redis redis://a {\nsentinel_password hunter2\n}"), "4", "`redis sentinel` only"},
		{global(secret + "redis redis://a {\npassword my hunter2\n}"), "5", "quote one"},
		{global(secret + "redis redis://a {\nkey_prefix a{b}\n}"), "4", "braces"},
		{global(secret + "redis redis://a {\ntls {\nclient_cert a.pem\n}\n}"), "6", "takes 2 value"},
		{global("cache_size lots"), "3", "64MiB, or off"},
	} {
		_, err := adaptCaddyfile(tc.caddyfile)
		if err == nil || !strings.Contains(err.Error(), tc.want) || !strings.Contains(err.Error(), "Caddyfile:"+tc.line) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s\ngot %v\nwant line %s: %s", tc.caddyfile, err, tc.line, tc.want)
		}
	}
}

func TestASecretThatCannotBeResolvedIsRefused(t *testing.T) {
	file := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(file, []byte("short\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for secret, want := range map[string]string{
		"{env.NO_SUCH_SESSION_SECRET}": "set the variable",
		"{file." + file + ".missing}":  "can be read",
		"{file." + file + "}":          "shorter than 16",
	} {
		config, err := adaptCaddyfile("{\nsessions {\nsecret " + secret + "\n}\n}\n")
		if err == nil {
			err = validateJSON(config)
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", secret, err, want)
		}
	}
}
