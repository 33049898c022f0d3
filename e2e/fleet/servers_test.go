package fleet_test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

// The logins of examples/redis, as lines of a `redis` block.
const (
	caddyLogin    = "username caddy\npassword change-me-caddy\n"
	sentinelLogin = "sentinel_username caddy-discovery\nsentinel_password change-me-discovery\n"
)

var programs = map[string]string{"redis7": harness.Redis7(), "redis8": harness.Redis8(), "valkey": harness.Valkey()}

var topologies = map[string]func(*testing.T, setup) *store{"single": startSingle, "sentinel": startSentinel, "cluster": startCluster}

// A setup chooses the program of a store's servers, and adds lines to redis.conf.
type setup struct{ program, config string }

// A store is the Redis servers of one topology.
type store struct {
	servers   []*server // masters first, as they were started
	sentinels []*server
	target    string // what follows `redis` in a Caddyfile
	options   string // the lines of its block
}

type server struct {
	*harness.Redis
	t *testing.T
}

func examplePath(name string) string { return filepath.Join(harness.Root(), "examples", "redis", name) }

func example(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(examplePath(name))
	must(t, err)
	return string(text)
}

// launch starts a server, and fails the test if its ACL ever refuses a command or a key.
func launch(t *testing.T, opts harness.RedisOptions) *server {
	t.Helper()
	opts.Program = cmp.Or(opts.Program, programs[*serverName])
	must(t, equal("-server names a program", opts.Program != "", true))
	opts.Client = redis.Options{Username: "admin", Password: "change-me-admin", DialerRetries: 1}
	s := &server{harness.StartRedis(t, opts), t}
	t.Cleanup(func() {
		if !s.Running() || t.Failed() { // a failed test may leave it frozen
			return
		}
		entries, err := s.Client.Do(context.Background(), "acl", "log", 100).Slice()
		must(t, err)
		for _, entry := range entries {
			e := entry.(map[any]any)
			// Health does without CONFIG GET, which would show it the replicas' password.
			if e["reason"] != "auth" && e["object"] != "config|get" {
				t.Errorf("the ACL refused %s the %s %s", e["username"], e["reason"], e["object"])
			}
		}
	})
	return s
}

func startServer(t *testing.T, s setup, more string) *server {
	t.Helper()
	config := fmt.Sprintf("%s\naclfile %q\nrepl-diskless-sync-delay 0\n%s\n%s", example(t, "redis.conf"), examplePath("users.acl"), s.config, more)
	return launch(t, harness.RedisOptions{Program: s.program, Config: config})
}

func startSingle(t *testing.T, s setup) *store {
	t.Helper()
	master := startServer(t, s, "")
	return &store{servers: []*server{master}, target: master.URL, options: caddyLogin}
}

// startSentinel starts a master, two replicas and three sentinels.
func startSentinel(t *testing.T, s setup) *store {
	t.Helper()
	master := startServer(t, s, "")
	st := &store{servers: []*server{master}, options: caddyLogin + sentinelLogin + "db 1\n"}
	at := fmt.Sprint("127.0.0.1 ", master.Port)
	for range 2 {
		st.servers = append(st.servers, startServer(t, s, "replicaof "+at))
	}
	master.awaitReplicas(2)

	before, after, found := strings.Cut(example(t, "sentinel.conf"), "10.0.0.1 6379")
	must(t, equal("sentinel.conf has the master's address", found, true))
	for range 3 {
		st.sentinels = append(st.sentinels, launch(t, harness.RedisOptions{Program: s.program, Config: before + at + after, Args: []string{"--sentinel"}}))
	}
	for _, sentinel := range st.sentinels {
		eventually(t, func() error {
			_, state, _ := strings.Cut(sentinel.Info("sentinel")["master0"], ",slaves=")
			return equal("a sentinel's view", state, "2,sentinels=3")
		})
	}
	st.target = "sentinel sessions " + addresses(st.sentinels)
	return st
}

// startCluster starts three masters. Server i+3 is the replica of server i.
func startCluster(t *testing.T, s setup) *store {
	t.Helper()
	const masters, slots = 3, 16384
	st := &store{options: caddyLogin}
	for i := range 2 * masters {
		node := startServer(t, s, example(t, "cluster.conf"))
		node.do("cluster", "set-config-epoch", i+1)
		if i < masters {
			node.do("cluster", "addslotsrange", i*slots/masters, (i+1)*slots/masters-1)
		}
		for _, other := range st.servers {
			node.do("cluster", "meet", "127.0.0.1", other.Port)
		}
		st.servers = append(st.servers, node)
	}
	for i, replica := range st.servers[masters:] {
		id := st.servers[i].do("cluster", "myid")
		eventually(t, func() error { return replica.Client.Do(t.Context(), "cluster", "replicate", id).Err() })
	}
	for i, node := range st.servers {
		eventually(t, func() error {
			return cmp.Or(
				equal("cluster is up", strings.Contains(node.Client.ClusterInfo(t.Context()).Val(), "cluster_slots_ok:16384"), true),
				equal("cluster is ok", strings.Contains(node.Client.ClusterInfo(t.Context()).Val(), "cluster_state:ok"), true),
				equal("replicas known", strings.Count(node.Client.ClusterNodes(t.Context()).Val(), "slave"), masters))
		})
		if i < masters {
			node.awaitReplicas(1)
		}
	}
	st.target = "cluster " + addresses(st.servers[:masters])
	return st
}

func addresses(servers []*server) string {
	var all []string
	for _, s := range servers {
		all = append(all, s.Addr)
	}
	return strings.Join(all, " ")
}

func (s *server) do(args ...any) any {
	s.t.Helper()
	answer, err := s.Client.Do(s.t.Context(), args...).Result()
	must(s.t, err)
	return answer
}

func (s *server) keys(pattern string) []string {
	s.t.Helper()
	keys, err := s.Client.Keys(s.t.Context(), pattern).Result()
	must(s.t, err)
	return keys
}

// stat returns a number from INFO.
func (s *server) stat(section, name string) int {
	s.t.Helper()
	n, err := strconv.Atoi(s.Info(section)[name])
	must(s.t, err)
	return n
}

// commands counts those that the server has run, within scripts too.
func (s *server) commands() int { return s.stat("stats", "total_commands_processed") }

// awaitReplicas returns once n replicas have all that the master has now.
func (s *server) awaitReplicas(n int) {
	s.t.Helper()
	written := s.stat("replication", "master_repl_offset")
	eventually(s.t, func() error {
		var ready int
		for _, line := range s.Info("replication") {
			var offset int
			_, state, _ := strings.Cut(line, ",state=")
			if _, err := fmt.Sscanf(state, "online,offset=%d", &offset); err == nil && offset >= written {
				ready++
			}
		}
		return equal("replicas in step", ready, n)
	})
}

// strandReplicas keeps a master's replicas from hearing of its later writes.
func (s *server) strandReplicas(n int) {
	s.t.Helper()
	s.awaitReplicas(n)
	s.do("acl", "setuser", "replica", "off")
	s.do("client", "kill", "type", "replica")
}
