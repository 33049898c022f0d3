package ops_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/caddysessions/caddy-sessions/e2e/harness"
)

// sound is a config that health has nothing to say about, but for a replica.
const sound = "maxmemory 256mb\nmaxmemory-policy volatile-lru\nsave 3600 1\nrepl-diskless-sync-delay 0\n" +
	"slowlog-log-slower-than -1\n" // a busy machine makes any command slow

type server struct {
	*harness.Redis
	t *testing.T
}

// startServer starts a sound server, with more lines for its config.
func startServer(t *testing.T, lines ...string) *server {
	t.Helper()
	return &server{harness.StartRedis(t, harness.RedisOptions{Config: sound + strings.Join(lines, "\n")}), t}
}

func (s *server) do(args ...any) {
	s.t.Helper()
	must(s.t, s.Client.Do(s.t.Context(), args...).Err())
}

func (s *server) set(name string, value any) {
	s.t.Helper()
	s.do("config", "set", name, value)
}

func (s *server) usedMemory() int {
	s.t.Helper()
	n, err := strconv.Atoi(s.Info("memory")["used_memory"])
	must(s.t, err)
	return n
}

// fill adds another application's keys, of 1,000 bytes each.
func (s *server) fill(keys int) {
	s.t.Helper()
	s.do("eval", "local v = string.rep('x', 1000) for i = 1, ARGV[1] do redis.call('SET', 'other:' .. i, v, 'EX', 600) end return 1", 0, keys)
}

func (s *server) caddy() *harness.Caddy {
	s.t.Helper()
	return harness.StartCaddy(s.t, s.GlobalOptions()+site())
}

func (s *server) addReplica() *server {
	s.t.Helper()
	replica := startServer(s.t, fmt.Sprint("replicaof 127.0.0.1 ", s.Port))
	eventually(s.t, func() error { return contains(s.Info("replication")["slave0"], "state=online") })
	return replica
}

// startCluster starts three masters, then a replica of the first.
func startCluster(t *testing.T) (servers []*server) {
	t.Helper()
	const masters, slots = 3, 16384
	for i := range masters + 1 {
		s := startServer(t, "cluster-enabled yes", "cluster-require-full-coverage no")
		s.do("cluster", "set-config-epoch", i+1)
		if i < masters {
			s.do("cluster", "addslotsrange", i*slots/masters, (i+1)*slots/masters-1)
		}
		for _, other := range servers {
			s.do("cluster", "meet", "127.0.0.1", other.Port)
		}
		servers = append(servers, s)
	}
	first := servers[0].Client.Do(t.Context(), "cluster", "myid").Val()
	eventually(t, func() error { return servers[masters].Client.Do(t.Context(), "cluster", "replicate", first).Err() })
	// Others list a replica only once it has had a write.
	servers[0].do("eval", "redis.call('PUBLISH', 'hello', '') return 1", 0)
	for _, s := range servers {
		eventually(t, func() error {
			return contains(s.Client.ClusterInfo(t.Context()).Val()+s.Client.ClusterNodes(t.Context()).Val(),
				"cluster_state:ok", "cluster_slots_ok:16384", "slave")
		})
	}
	return servers
}

func clusterCaddy(t *testing.T, servers []*server) *harness.Caddy {
	t.Helper()
	return harness.StartCaddy(t, onRedis("cluster "+servers[0].Addr, harness.Secret)+site())
}
