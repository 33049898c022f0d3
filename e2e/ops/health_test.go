package ops_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

// finds waits for a finding, checks it against the docs and the status, and returns its message.
func finds(t *testing.T, c *harness.Caddy, code, severity, status string) (message string) {
	t.Helper()
	eventually(t, func() error {
		h := c.Admin.Health()
		i := slices.IndexFunc(h.Findings, func(f harness.Finding) bool { return f.Code == code && f.Severity == severity })
		if i < 0 || h.Status != status {
			return fmt.Errorf("want %s with the %s finding %s, got %+v", status, severity, code, h)
		}
		message = h.Findings[i].Message
		return nil
	})
	_, row, _ := strings.Cut(readFile(t, "docs/monitoring.md"), "| `"+code+"` |")
	documented, _, _ := strings.Cut(row, "|")
	must(t, contains(documented, severity))
	return message
}

// recovers waits until health is ok, and without the finding.
func recovers(t *testing.T, c *harness.Caddy, code string) {
	t.Helper()
	eventually(t, func() error {
		h := c.Admin.Health()
		if h.Status != "ok" || slices.ContainsFunc(h.Findings, func(f harness.Finding) bool { return f.Code == code }) {
			return fmt.Errorf("want ok without %s, got %+v", code, h)
		}
		return nil
	})
}

// This one runs alone, so that Redis can have a whole core.
func TestHealthFindsABusyCore(t *testing.T) {
	s := startServer(t)
	c := s.caddy()
	_ = syscall.Setpriority(syscall.PRIO_PROCESS, s.PID(), -20) // only root may; it helps on a busy machine
	ctx, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	for range 8 {
		load.Go(func() {
			for ctx.Err() == nil {
				s.Client.Eval(ctx, "for i = 1, 2000000 do end return 1", nil)
			}
		})
	}
	must(t, contains(finds(t, c, "cpu_high", "warning", "degraded"), s.Addr, "one core"))
}

func TestHealthOfASoundRedis(t *testing.T) {
	t.Parallel()
	for name, program := range map[string]string{"redis7": harness.Redis7(), "redis8": harness.Redis8(), "valkey": harness.Valkey()} {
		t.Run(name, func(t *testing.T) {
			s := &server{harness.StartRedis(t, harness.RedisOptions{Program: program, Config: sound}), t}
			harness.StartRedis(t, harness.RedisOptions{Program: program, Config: fmt.Sprint("replicaof 127.0.0.1 ", s.Port)})
			c := s.caddy()
			login(t, c, "alice")
			recovers(t, c, "no_replica")
			h := c.Admin.Health()
			must(t, equal("findings", fmt.Sprint(h.Findings), "[]"), equal("store", h.Store, "redis"), equal("sessions", h.Sessions, 1), equal("nodes", len(h.Nodes), 1))
			n := h.Nodes[0]
			must(t, equal("settings", fmt.Sprintln(n.Address, n.Role, n.MaxMemory, n.MaxMemoryPolicy, n.Persistence), fmt.Sprintln(s.Addr, "master", 256<<20, "volatile-lru rdb")))
			if n.UsedMemory == 0 || n.UsedMemoryRSS == 0 || n.ConnectedClients == 0 || n.KeyspaceHits == 0 || n.LatencyMS == 0 {
				t.Errorf("figures are missing: %+v", n)
			}
		})
	}
}

func TestHealthAdvisesOnSettings(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	c := s.caddy()
	must(t, contains(finds(t, c, "no_replica", "info", "ok"), s.Addr))
	for _, tc := range []struct{ code, setting, bad, good, advice string }{
		{"no_maxmemory", "maxmemory", "0", "256mb", "Set `maxmemory`"},
		{"eviction_policy", "maxmemory-policy", "noeviction", "volatile-ttl", "nobody can log in"},
		{"eviction_policy", "maxmemory-policy", "allkeys-random", "volatile-lru", "active users"},
		{"eviction_policy", "maxmemory-policy", "volatile-lfu", "volatile-lru", "just logged in"},
		{"eviction_policy", "maxmemory-policy", "allkeys-lru", "volatile-lru", "meant to stay"},
		{"persistence_off", "save", "", "3600 1", "appendonly yes"},
	} {
		s.set(tc.setting, tc.bad)
		must(t, contains(finds(t, c, tc.code, "info", "ok"), tc.advice))
		s.set(tc.setting, tc.good)
		recovers(t, c, tc.code)
	}
}

func TestHealthFindsMemoryFaults(t *testing.T) {
	t.Parallel()
	s := startServer(t, "maxmemory-policy noeviction")
	c := s.caddy()
	s.fill(60_000)
	s.set("maxmemory", s.usedMemory()*105/100)
	finds(t, c, "memory_high", "warning", "degraded")
	s.set("maxmemory", s.usedMemory()*9/10)
	must(t, contains(finds(t, c, "memory_full", "critical", "degraded"), "Raise `maxmemory`"))

	// Every page of memory keeps a few keys, so the allocator cannot give it back.
	s.do("eval", "for i = 1, 60000 do if i % 4 ~= 0 then redis.call('DEL', 'other:' .. i) end end return 1", 0)
	recovers(t, c, "memory_full")
	must(t, contains(finds(t, c, "fragmentation", "info", "ok"), "activedefrag"))

	s.set("maxmemory-policy", "volatile-lru")
	s.set("maxmemory", s.usedMemory()*3/4)
	must(t, contains(finds(t, c, "evictions", "warning", "degraded"), "`maxmemory`", "`idle_timeout`", "share the server"))
}

func TestHealthFindsLoad(t *testing.T) {
	t.Parallel()
	s := startServer(t, "enable-debug-command yes", "slowlog-log-slower-than 123000")
	c := s.caddy()
	s.do("debug", "sleep", "0.1234567")
	finds(t, c, "slow_commands", "info", "ok")
	s.do("debug", "sleep", "0.1234567")
	s.do("debug", "sleep", "0.1234567")
	if message := finds(t, c, "slow_commands", "warning", "degraded"); strings.Contains(message, "1234567") {
		t.Errorf("a command's argument is in %q", message)
	}
	s.do("slowlog", "reset")
	recovers(t, c, "slow_commands")

	s.set("maxclients", s.Info("clients")["connected_clients"])
	eventually(t, func() error {
		s.set("maxclients", s.Info("clients")["connected_clients"]) // Caddy's pool may still be growing
		return contains(fmt.Sprint(c.Admin.Health().Findings), "clients_high")
	})
	finds(t, c, "clients_high", "warning", "degraded")
}

func TestHealthFindsDurabilityFaults(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	c, replica := s.caddy(), s.addReplica()
	replica.Signal(syscall.SIGSTOP)
	must(t, contains(finds(t, c, "replica_lag", "warning", "degraded"), replica.Addr))
	replica.Signal(syscall.SIGCONT)
	recovers(t, c, "replica_lag")

	// A snapshot cannot take the place of a directory.
	snapshot := filepath.Join(s.Dir, "dump.rdb")
	must(t, os.RemoveAll(snapshot), os.Mkdir(snapshot, 0o700))
	s.do("bgsave")
	finds(t, c, "persistence_failing", "critical", "down")
	s.set("stop-writes-on-bgsave-error", "no")
	finds(t, c, "persistence_failing", "critical", "degraded")
	must(t, os.Remove(snapshot))
	s.do("save")
	recovers(t, c, "persistence_failing")

	s.do("flushall")
	finds(t, c, "data_lost", "warning", "degraded")
}

func TestHealthFindsAFullOrReadOnlyRedis(t *testing.T) {
	t.Parallel()
	for name, forbidden := range map[string]string{"all allowed": "", "no CONFIG": "-config -slowlog", "no INFO": "-config -slowlog -info"} {
		t.Run(name, func(t *testing.T) {
			s := startServer(t, "maxmemory-policy noeviction", "user caddy on >word ~app:session* ~app:user_sessions:* +@all "+forbidden)
			c := harness.StartCaddy(t, onRedis("redis://caddy:word@"+s.Addr+" {\nkey_prefix app:\n}", harness.Secret)+site())
			login(t, c, "alice")
			switch name {
			case "no INFO":
				finds(t, c, "info_unavailable", "info", "ok")
			case "no CONFIG":
				must(t, equal("persistence", c.Admin.Health().Nodes[0].Persistence, "unknown"))
			}
			must(t, equal("sessions", c.Admin.Health().Sessions, 1))

			s.set("maxmemory", 1)
			must(t, equal("status when full", c.Admin.Health().Status, "degraded"))
			finds(t, c, "memory_full", "critical", "degraded")
			s.set("maxmemory", "256mb")
			recovers(t, c, "memory_full")

			s.do("replicaof", "127.0.0.1", harness.FreePort(t))
			must(t, contains(finds(t, c, "read_only", "critical", "down"), "primary endpoint"))
			s.do("replicaof", "no", "one")
			recovers(t, c, "read_only")
			must(t, equal("keys of the trial write", len(s.Client.Keys(t.Context(), "*probe*").Val()), 0))
		})
	}
}

func TestHealthOfAStoreThatIsDown(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	c := s.caddy()
	login(t, c, "alice")
	s.Signal(syscall.SIGSTOP)
	start := time.Now()
	err := c.Admin.Call(http.MethodGet, "/sessions/health", nil)
	if took, timeout := time.Since(start), 2*time.Second; took >= 2*timeout {
		t.Errorf("health waited more than once: %v", took)
	}
	refusal, ok := errors.AsType[*harness.APIError](err)
	must(t, equal("refused", ok, true))
	must(t, equal("status", refusal.Status, http.StatusServiceUnavailable), contains(refusal.Body, `"status":"down"`, "store_down"))
	s.Signal(syscall.SIGCONT)
	recovers(t, c, "store_down")

	c.Reload(onRedis("redis://nobody:not-the-word@"+s.Addr, harness.Secret) + site())
	eventually(t, func() error { return contains(finds(t, c, "store_down", "critical", "down"), "`password`") })
	if h := fmt.Sprint(c.Admin.Health()); strings.Contains(h, "not-the-word") {
		t.Errorf("the password is in %s", h)
	}
}

func TestHealthFindsOtherSecrets(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	first := s.caddy()
	alice := login(t, first, "alice")
	second := harness.StartCaddy(t, onRedis(s.URL, strings.Repeat("another-secret-", 3))+site())
	finds(t, first, "secrets_differ", "critical", "degraded")
	finds(t, second, "secrets_differ", "critical", "degraded")

	first.Stop()
	recovers(t, second, "secrets_differ")
	alice.BaseURL = browser(second, wiki).BaseURL
	for range 3 {
		alice.Clone().Get("/")
	}
	must(t, contains(finds(t, second, "wrong_secret", "warning", "degraded"), "`secret <current> <older>`"))
	must(t, equal("log lines", strings.Count(second.Log(), `"msg":"wrong secret"`), 1))
}

func TestHealthFindsAUserSourceThatNeverMatches(t *testing.T) {
	t.Parallel()
	c := harness.StartCaddy(t, strings.Replace(site(), "(.+)", "^name:(.+)", 1))
	for range 5 {
		login(t, c, "alice")
	}
	must(t, contains(finds(t, c, "user_never_matches", "info", "ok"), "`user cookie`"))
	for range 45 {
		login(t, c, "alice")
	}
	finds(t, c, "user_never_matches", "warning", "degraded")
	login(t, c, "name:alice")
	recovers(t, c, "user_never_matches")
}

func TestHealthOfTheEmbeddedStore(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "sessions.db")
	c := harness.StartCaddy(t, "{\nsessions {\nembedded "+file+"\n}\n}\n"+site())
	login(t, c, "alice")
	must(t, equal("health", fmt.Sprint(c.Admin.Health()), "{ok embedded 1 [] []}"))

	limitFiles := func(size string) {
		must(t, exec.Command("prlimit", "--pid", strconv.Itoa(c.PID()), "--fsize="+size+":").Run())
	}
	limitFiles("8192") // the pages after the first two cannot be written
	must(t, equal("status of a login", tryLogin(browser(c, wiki), "bob"), http.StatusServiceUnavailable))
	limitFiles("unlimited")
	must(t, contains(finds(t, c, "file_failing", "critical", "degraded"), "file too large"))
	recovers(t, c, "file_failing")

	must(t, os.Remove(file))
	must(t, contains(finds(t, c, "file_failing", "critical", "degraded"), "no such file"))
}

func roles(h harness.Health) map[string]string {
	found := make(map[string]string)
	for _, n := range h.Nodes {
		if n.UsedMemory > 0 {
			found[n.Address] = n.Role
		}
	}
	return found
}

func TestHealthOfSentinel(t *testing.T) {
	t.Parallel()
	master := startServer(t)
	replica := master.addReplica()
	sentinel := harness.StartRedis(t, harness.RedisOptions{Config: fmt.Sprintf("sentinel monitor main 127.0.0.1 %d 1", master.Port), Args: []string{"--sentinel"}})
	c := harness.StartCaddy(t, onRedis("sentinel main "+sentinel.Addr, harness.Secret)+site())
	login(t, c, "alice")
	eventually(t, func() error {
		h := c.Admin.Health()
		return errors.Join(equal("health", fmt.Sprint(h.Status, " ", h.Store, h.Findings), "ok sentinel[]"),
			equal("nodes", fmt.Sprint(roles(h)), fmt.Sprint(map[string]string{master.Addr: "master", replica.Addr: "replica"})))
	})
	eventually(t, func() error { return sentinel.Client.Do(t.Context(), "sentinel", "failover", "main").Err() })
	eventually(t, func() error { return equal("master after a failover", c.Admin.Health().Nodes[0].Address, replica.Addr) })
}

func TestHealthOfCluster(t *testing.T) {
	t.Parallel()
	servers := startCluster(t)
	c := clusterCaddy(t, servers)
	want := map[string]string{servers[0].Addr: "master", servers[1].Addr: "master", servers[2].Addr: "master", servers[3].Addr: "replica"}
	eventually(t, func() error { return equal("nodes", fmt.Sprint(roles(c.Admin.Health())), fmt.Sprint(want)) })
	recovers(t, c, "read_only")

	for _, s := range servers[:3] {
		s.set("maxmemory-policy", "noeviction")
		s.set("maxmemory", 1)
		must(t, contains(finds(t, c, "memory_full", "critical", "degraded"), s.Addr))
		s.set("maxmemory", "256mb")
	}

	// Requests go on without a master that has neither the log nor the count.
	login(t, c, "alice")
	spare := slices.IndexFunc(servers[:3], func(s *server) bool { return len(s.Client.Keys(t.Context(), "session_*").Val()) == 0 })
	servers[spare].Kill()
	must(t, contains(finds(t, c, "server_down", "critical", "degraded"), servers[spare].Addr))
}
