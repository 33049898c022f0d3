package ops_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"unicode"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

// A terminal runs `caddy sessions` for one Caddy.
type terminal struct {
	t     *testing.T
	caddy *harness.Caddy
	stdin string
}

// run checks the exit status, and that nothing in the output could steer a terminal.
func (term terminal) run(exit int, args ...string) (stdout, stderr string) {
	term.t.Helper()
	var out, errs strings.Builder
	cmd := exec.Command(harness.CaddyBinary(term.t), append([]string{"sessions"}, args...)...)
	cmd.Env = append(os.Environ(), "CADDY_ADMIN="+term.caddy.Admin.Addr)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = term.caddy.Dir, strings.NewReader(term.stdin), &out, &errs
	err := cmd.Run()
	all := out.String() + errs.String()
	if cmd.ProcessState.ExitCode() != exit {
		term.t.Fatalf("%q: want exit status %d, got %v\n%s", args, exit, err, all)
	}
	if strings.ContainsFunc(all, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
		term.t.Errorf("%q printed a control character: %q", args, all)
	}
	return out.String(), errs.String()
}

func (term terminal) prints(want string, args ...string) string {
	term.t.Helper()
	out, _ := term.run(0, args...)
	must(term.t, contains(out, want))
	return out
}

func (term terminal) fails(exit int, want string, args ...string) {
	term.t.Helper()
	out, errs := term.run(exit, args...)
	must(term.t, contains(errs, want), equal("standard output", out, ""))
}

func (term terminal) list(args ...string) []harness.Session {
	term.t.Helper()
	var page harness.Page
	must(term.t, json.Unmarshal([]byte(term.prints("sessions", append([]string{"list", "--json"}, args...)...)), &page))
	return page.Sessions
}

func TestCommandShowsTables(t *testing.T) {
	t.Parallel()
	c := harness.StartCaddy(t, site())
	term := terminal{t: t, caddy: c}
	term.prints("No sessions.", "list")
	for _, user := range []string{"alice", "山田太郎", "Zoe\u0308"} {
		login(t, c, user)
	}
	browser(c, "other.example.com").Get("/visit")

	out := term.prints("Firefox on Linux", "list")
	// These stand-ins take as many columns as the names do.
	lines := strings.Split(strings.NewReplacer("山田太郎", "xxxxxxxx", "e\u0308", "e").Replace(strings.TrimSpace(out)), "\n")
	must(t, equal("lines", len(lines), 5))
	for _, line := range lines[1:] {
		must(t, equal("column of the device in\n"+out, strings.Index(line, "Firefox"), strings.Index(lines[0], "DEVICE")))
		must(t, equal("relative times in "+line, regexp.MustCompile(`(just now|ago) +in (59 minutes|1 hour)$`).MatchString(line), true))
	}
	must(t, equal("sessions of a tenant", len(term.list("--tenant", wiki)), 3))

	id := term.list("--user", "ALICE")[0].ID
	must(t, contains(term.prints(id, "show", id), "alice", wiki, "Firefox/128.0", "127.0.0.1", "sid, who"))
	term.prints("Revoked 1 session.", "revoke", id)
	term.fails(2, "no such session", "show", id)
	term.fails(2, "no such session", "revoke", id)
	term.prints(`"revoked": 1`, "revoke", "--anonymous", "--json")
	must(t, contains(term.prints("ok", "health"), "embedded", "sessions.db"))
}

func TestCommandTakesAnyName(t *testing.T) {
	t.Parallel()
	c := harness.StartCaddy(t, site())
	term := terminal{t: t, caddy: c}
	login(t, c, "bystander")
	for name, shown := range map[string]string{
		"corp/../ann+ops@example.com": "corp/../ann+ops@example.com",
		"José de la Peña":             "José de la Peña",
		"<b>x</b>&all=true#%41":       "<b>x</b>&all=true#%41",
		"a\x1b[2J\u009b\u202e\x7f\nb": `a\x1b[2J\u009b\u202e\x7f\nb`,
	} {
		b := browser(c, wiki)
		b.Header.Set("User-Agent", "<i>\u009b31m\u202e</i>")
		must(t, equal("status of a login", tryLogin(b, name), http.StatusOK))
		must(t, contains(term.prints(shown, "list", "--user", name), `<i>\u009b31m\u202e</i>`))
		found := term.list("--user", name)
		must(t, equal("sessions", len(found), 1))
		must(t, equal("name in JSON", found[0].User, name))
		term.prints(shown, "show", found[0].ID)
		term.prints("Revoked 1 session.", "revoke", "--user", name)

		term.prints("Blocked "+shown+" for 2d", "block", "--user", name, "--for", "2d")
		must(t, equal("status of a blocked login", tryLogin(b, name), http.StatusForbidden))
		must(t, contains(term.prints(shown, "blocks"), "in 1 day"))
		term.prints("Unblocked "+shown, "unblock", name)
		must(t, equal("status of a login", tryLogin(b, name), http.StatusOK))
	}
	must(t, equal("the bystander's sessions", len(c.Admin.List("user=bystander")), 1))
	term.prints("Nobody is blocked.", "blocks")
	term.prints("bob was not blocked.", "unblock", "--user", "bob")
}

func TestCommandRefusesMistakes(t *testing.T) {
	t.Parallel()
	c := harness.StartCaddy(t, site())
	term := terminal{t: t, caddy: c}
	login(t, c, "alice")
	term.fails(1, "unknown command", "revok", "alice")
	term.fails(1, "say what to revoke", "revoke")
	term.fails(1, "say what to revoke", "revoke", unknownID, "--user", "alice")
	term.fails(1, "user is empty", "revoke", "--user", "", "--tenant", wiki)
	term.fails(1, "can only be true", "revoke", "--all=false")
	term.fails(2, "--user", "revoke", "alice")
	term.fails(2, "40 letters", "show", "health")
	term.fails(1, "name one user", "block")
	term.fails(1, "duration", "block", "alice", "--for", "ever")
	term.fails(1, "unknown flag", "block", "alice", "--tenant", wiki)
	term.fails(1, "no answer from Caddy", "list", "--address", harness.Addr(harness.FreePort(t)))
	for _, term.stdin = range []string{"", "\n", "no\n"} {
		term.fails(1, "--yes", "revoke", "--all")
	}
	must(t, equal("sessions", len(c.Admin.List("")), 1))

	term.stdin = "y\n"
	out, errs := term.run(0, "revoke", "--all")
	must(t, contains(errs, "(1 session)? [y/N]"), equal("output", out, "Revoked 1 session.\n"))
}

func TestCommandOnRedis(t *testing.T) {
	t.Parallel()
	s := startServer(t, "maxmemory-policy noeviction")
	c := s.caddy()
	term := terminal{t: t, caddy: c}
	const users = 1200 // more than a page
	b := browser(c, wiki)
	for i := range users {
		tryLogin(b.Clone(), fmt.Sprint("user", i))
	}
	must(t, equal("sessions listed", len(term.list()), users), equal("sessions within a limit", len(term.list("--limit", "1100")), 1100))
	term.prints("raise --limit", "list", "--limit", "3")
	must(t, contains(term.prints("1,200", "health"), s.Addr, "256 MiB", "INFO: no_replica"))

	// Progress shows only if the sessions go while the call lasts, which a busy machine may not leave time to see.
	eventually(t, func() error {
		login(t, c, "alice")
		out, errs := term.run(0, "revoke", "--tenant", wiki)
		must(t, contains(out, "Revoked "), equal("sessions left", c.Admin.Health().Sessions, 0))
		return contains(errs, "Revoking: about ")
	})

	s.set("maxmemory", 1)
	out, _ := term.run(3, "health")
	must(t, contains(out, "degraded", "CRITICAL: memory_full"))
	s.Kill()
	out, _ = term.run(4, "health", "--json")
	must(t, contains(out, `"status": "down"`), equal("valid JSON", json.Valid([]byte(out)), true))
	term.fails(1, "store unavailable", "revoke", "--user", "alice")
}
