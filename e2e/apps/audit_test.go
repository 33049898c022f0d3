package apps_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

// audit checks what a scenario has left in the browsers, the log and Redis.
// Alice must still be logged in, so that there is something to find.
func audit(s *site) {
	secrets := map[string]string{} // value to description
	for _, b := range s.browsers {
		for _, c := range cookiesSetFor(b) {
			if isLoginCookie(s.app, c.Name) {
				s.t.Errorf("a browser was given the app's cookie %s", c.Name)
			}
			if c.Name == tokenCookie {
				secrets[c.Value] = "a token"
			}
		}
		for _, resp := range b.History() {
			for _, c := range echoedCookies(resp.Header) {
				if strings.HasPrefix(c.Name, tokenCookie) {
					s.t.Errorf("the app received the plugin's cookie %s", c.Name)
				}
				if len(c.Value) >= 16 { // a shorter one could occur by chance
					secrets[c.Value] = "the value of the cookie " + c.Name
				}
			}
		}
	}
	if len(secrets) < 2 {
		s.t.Fatalf("found only %d tokens and cookie values to look for", len(secrets))
	}
	wantNoneOf(s.t, "Caddy's log", s.caddy.Log(), secrets)
	if s.store.redis != nil {
		secrets[s.name("alice")], secrets["alice"] = "a user name", "a user name"
		auditRedis(s.t, s.store.redis, secrets)
	}
}

func auditRedis(t *testing.T, redis *harness.Redis, secrets map[string]string) {
	ctx := t.Context()
	scan := redis.Client.Scan(ctx, 0, "", 0).Iterator()
	for key := range scan.Vals(ctx) {
		if ttl, err := redis.Client.PTTL(ctx, key).Result(); err != nil || ttl == -1 {
			t.Errorf("the key %s has no TTL (error: %v)", key, err)
		}
	}
	if err := scan.Err(); err != nil {
		t.Fatal(err)
	}
	for _, command := range []string{"keys", "smembers"} {
		if n := redis.Calls()[command]; n > 0 {
			t.Errorf("%s was called %d times", command, n)
		}
	}

	if err := redis.Client.Save(ctx).Err(); err != nil {
		t.Fatal(err)
	}
	dump, err := os.ReadFile(filepath.Join(redis.Dir, "dump.rdb"))
	if err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(string(dump), "user_sessions:") {
		t.Fatal("the dump shows no user's index, so it proves nothing")
	}
	wantNoneOf(t, "the dump of Redis", string(dump), secrets)
}

func wantNoneOf(t *testing.T, where, text string, secrets map[string]string) {
	t.Helper()
	for value, what := range secrets {
		if strings.Contains(text, value) {
			t.Errorf("%s holds %s", where, what)
		}
	}
}
