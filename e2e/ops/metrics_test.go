package ops_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

const prefix = "caddy_sessions_"

// exposition returns the lines of /metrics that are the plugin's.
func exposition(t *testing.T, c *harness.Caddy) string {
	t.Helper()
	req, err := http.NewRequest(http.MethodGet, "http://"+c.Admin.Addr+"/metrics", nil)
	must(t, err)
	req.Close = true // a reload replaces the admin server
	resp, err := http.DefaultClient.Do(req)
	must(t, err)
	text, err := io.ReadAll(resp.Body)
	must(t, err, resp.Body.Close(), equal("status of /metrics", resp.StatusCode, http.StatusOK))
	return strings.Join(regexp.MustCompile(`(?m)^(# \w+ )?`+prefix+`.*\n`).FindAllString(string(text), -1), "")
}

// scrape returns values by their series, less the prefix.
func scrape(t *testing.T, c *harness.Caddy) map[string]float64 {
	t.Helper()
	values := make(map[string]float64)
	for _, m := range regexp.MustCompile(`(?m)^`+prefix+`(.*) (.*)$`).FindAllStringSubmatch(exposition(t, c), -1) {
		value, err := strconv.ParseFloat(m[2], 64)
		must(t, err)
		values[m[1]] = value
	}
	return values
}

func shows(t *testing.T, c *harness.Caddy, want map[string]float64) {
	t.Helper()
	eventually(t, func() error {
		got := scrape(t, c)
		for series, value := range want {
			if n, ok := got[series]; !ok || n != value {
				return fmt.Errorf("%s: got %v (exported: %v), want %v", series, n, ok, value)
			}
		}
		return nil
	})
}

func TestMetricsSurviveReloads(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	c := s.caddy()
	alice, bob := login(t, c, "alice"), login(t, c, "bob")
	alice.Get("/")
	c.Admin.Revoke("user=bob")
	bob.Get("/")
	want := map[string]float64{
		"store_up":                                        1,
		"active":                                          1,
		`created_total{reason="login"}`:                   2,
		`revoked_total{reason="user"}`:                    1,
		`revoked_total{reason="all"}`:                     0,
		`lookups_total{outcome="unknown"}`:                1,
		`lookups_total{outcome="error"}`:                  0,
		`redis_memory_max_bytes{server="` + s.Addr + `"}`: 256 << 20,
	}
	shows(t, c, want)

	c.Reload(s.GlobalOptions() + site("idle_timeout 2h"))
	c.Reload(s.GlobalOptions() + site())
	shows(t, c, want)
	alice.Get("/")
	got := scrape(t, c)
	must(t, equal("look-ups that found a session", got[`lookups_total{outcome="hit"}`]+got[`lookups_total{outcome="miss"}`], 2))
	if text := exposition(t, c); strings.Contains(text, "alice") || strings.Contains(text, wiki) {
		t.Errorf("a user or a host is a label:\n%s", text)
	}

	s.Kill()
	shows(t, c, map[string]float64{"store_up": 0, `findings{code="store_down",severity="critical"}`: 1})
	eventually(t, func() error { return equal("status", alice.Get("/").Status, http.StatusServiceUnavailable) })
	if got = scrape(t, c); got[`lookups_total{outcome="error"}`] == 0 || got[`store_errors_total{op="poll"}`] == 0 {
		t.Errorf("the outage is not counted: %v", got)
	}

	c.Reload(site()) // another store
	shows(t, c, map[string]float64{"store_up": 1, "active": 0, `created_total{reason="login"}`: 2})
}

// Scrapes go on throughout, and would count if they reached Redis.
func TestWatchingCostsLittle(t *testing.T) {
	t.Parallel()
	measure := func(t *testing.T, c *harness.Caddy, masters ...*server) {
		// after returns the commands up to a round, and a time before its end.
		after := func(round float64) (commands int, before time.Time) {
			eventually(t, func() error {
				now, got := time.Now(), scrape(t, c)
				if min(got[`store_duration_seconds_count{op="status"}`], got[`store_duration_seconds_count{op="count"}`]) < round {
					before = now
					return fmt.Errorf("no round %v yet", round)
				}
				return nil
			})
			for _, s := range masters {
				calls := s.Calls()
				for _, name := range []string{"info", "slowlog|get", "config|get", "set", "zcard", "cluster|slots", "cluster|shards"} {
					commands += calls[name]
				}
				commands += 2 * calls["time"] // and the script around it
			}
			return commands, before
		}
		first, start := after(2)
		second, _ := after(3)
		commands := second - first - len(masters) // less the test's own INFO
		rate := float64(commands) / time.Since(start).Seconds()
		t.Logf("%d commands a round, %.2f a second", commands, rate)
		if commands == 0 || rate >= 0.7 {
			t.Fail()
		}
	}
	t.Run("single", func(t *testing.T) {
		t.Parallel()
		s := startServer(t)
		measure(t, s.caddy(), s)
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		servers := startCluster(t)
		measure(t, clusterCaddy(t, servers), servers...)
	})
}

func promtool(t *testing.T, stdin string, args ...string) {
	t.Helper()
	cmd := exec.Command(harness.Promtool(), args...)
	cmd.Dir, cmd.Stdin = filepath.Join(harness.Root(), "examples", "monitoring"), strings.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %v: %v\n%s", args, err, out)
	}
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	promtool(t, "", "check", "rules", "alerts.yml")
	promtool(t, "", "test", "rules", "alerts_test.yml")
	for _, m := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(readFile(t, "examples/monitoring/alerts.yml"), -1) {
		must(t, contains(readFile(t, "examples/monitoring/alerts_test.yml"), "alertname: "+m[1]))
	}
}

func TestDashboardQueriesParse(t *testing.T) {
	t.Parallel()
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	must(t, json.Unmarshal([]byte(readFile(t, "examples/monitoring/grafana.json")), &dashboard))
	rules := "groups:\n- name: panels\n  rules:\n"
	for i, panel := range dashboard.Panels {
		for j, target := range panel.Targets {
			rules += fmt.Sprintf("  - {record: panel_%d_%d, expr: %q}\n", i, j, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}
	file := filepath.Join(t.TempDir(), "panels.yml")
	must(t, contains(rules, "record:"), os.WriteFile(file, []byte(rules), 0o600))
	promtool(t, "", "check", "rules", file)
}

func TestExamplesAndDocsNameTheExportedMetrics(t *testing.T) {
	t.Parallel()
	s := startServer(t, "maxmemory 1") // for a finding
	exported := ""
	for _, c := range []*harness.Caddy{s.caddy(), harness.StartCaddy(t, site())} {
		eventually(t, func() error { return contains(exposition(t, c), "_bytes") })
		promtool(t, exposition(t, c), "check", "metrics")
		exported += exposition(t, c)
	}
	for _, file := range []string{"alerts.yml", "grafana.json"} {
		for _, name := range regexp.MustCompile(prefix+`\w+`).FindAllString(readFile(t, "examples/monitoring/"+file), -1) {
			if !regexp.MustCompile(`(?m)^` + name + `\b`).MatchString(exported) {
				t.Errorf("%s names %s, which is not exported", file, name)
			}
		}
	}
	for _, m := range regexp.MustCompile(`# TYPE `+prefix+`(\w+)`).FindAllStringSubmatch(exported, -1) {
		must(t, contains(readFile(t, "docs/monitoring.md"), "`"+m[1]+"`"))
	}
}
