package session

import (
	"slices"
	"time"
)

// Health is the state of the store, as this node sees it.
type Health struct {
	// Status is OK, Degraded or Down.
	Status   string `json:"status"`
	Store    string `json:"store"`
	Sessions int64  `json:"sessions"`
	// Findings has the gravest first.
	Findings []Finding `json:"findings"`
	// Nodes has the masters first. It is empty for the embedded store.
	Nodes []Server `json:"nodes"`
	// File is nil for Redis.
	File *File `json:"file,omitempty"`
}

// The values of Health.Status.
const (
	OK       = "ok"
	Degraded = "degraded" // a finding is graver than advice
	Down     = "down"     // requests that need a session get 503
)

// Finding is something that an operator should know, and what to do about it.
type Finding struct {
	Code     string `json:"code"`
	Severity string `json:"severity"`
	Message  string `json:"message"`
}

// The values of Finding.Severity.
const (
	Critical = "critical"
	Warning  = "warning"
	Advice   = "info"
)

// Status is what a store says of itself.
type Status struct {
	Servers []Server
	File    *File
	// Commands is how many it took to find out.
	Commands int
}

// Server describes one Redis server. Most names are those of INFO.
type Server struct {
	Address string `json:"address"`
	// Role is Master or Replica.
	Role string `json:"role"`
	// Error is set if the server did not answer, or refused a write.
	Error string `json:"error,omitempty"`

	UsedMemory       int64  `json:"used_memory"`
	UsedMemoryRSS    int64  `json:"used_memory_rss"`
	MaxMemory        int64  `json:"maxmemory"`
	MaxMemoryPolicy  string `json:"maxmemory_policy"`
	EvictedKeys      int64  `json:"evicted_keys"`
	ExpiredKeys      int64  `json:"expired_keys"`
	KeyspaceHits     int64  `json:"keyspace_hits"`
	KeyspaceMisses   int64  `json:"keyspace_misses"`
	ConnectedClients int64  `json:"connected_clients"`
	OpsPerSec        int64  `json:"instantaneous_ops_per_sec"`
	// CPUPercent is of the one core that Redis can use. The Manager fills it in.
	CPUPercent float64 `json:"cpu_percent"`
	LatencyMS  float64 `json:"latency_ms"`
	// Persistence is "aof", "rdb", "aof+rdb", "none" or "unknown".
	Persistence string `json:"persistence"`

	Vitals `json:"-"`
}

// The values of Server.Role.
const (
	Master  = "master"
	Replica = "replica"
)

// Vitals are the facts about a server that only findings and rates show.
type Vitals struct {
	// Standby is set for a replica that this node does not send commands to.
	Standby bool
	// Described is set if INFO told enough to judge the server's settings.
	Described bool
	// CPUSeconds and Commands count from the server's start.
	CPUSeconds float64
	Commands   int64
	MaxClients int64
	SaveFailed bool
	Replicas   []Follower
	// Slow has how long the last minute's slow commands took.
	Slow []time.Duration
}

// Follower is a replica as its master sees it.
type Follower struct {
	Address string
	// Silent is the time since it last acknowledged, and Behind the bytes that it lacked.
	Silent time.Duration
	Behind int64
}

// File describes the embedded store.
type File struct {
	Path string `json:"path"`
	Size int64  `json:"size"`
	// DiskFree is -1 if the system does not say.
	DiskFree int64 `json:"disk_free"`
	// LatencyMS is how long the last write took.
	LatencyMS float64 `json:"latency_ms"`
	// Error is set if a write has just failed, or the file is gone.
	Error string `json:"error,omitempty"`
}

// Health examines the store now. It takes at most one timeout.
func (m *Manager) Health() Health { return m.diagnose(m.examine(true)) }

// LastHealth is Health without a call to the store: its figures are up to one
// interval of the monitor old, and it may lack replicas and some advice.
func (m *Manager) LastHealth() Health { return m.diagnose(m.monitor.latest.Load()) }

func (m *Manager) diagnose(r *reading) Health {
	if r == nil {
		r = new(reading)
	}
	h := Health{Status: OK, Store: m.store.Kind(), Sessions: r.sessions, Nodes: append([]Server{}, r.Servers...), File: r.File}
	var found findings
	if err := m.outage(r); err != nil {
		h.Status = Down
		found.outage(err)
	}
	earlier := m.monitor.oldest()
	for _, s := range r.Servers {
		if !s.Standby {
			found.server(s, earlier.server(s), h.Status == Down)
		}
	}
	if r.File != nil {
		found.file(r.File)
	}
	m.judgeNode(&found)

	rank := func(f Finding) int { return slices.Index([]string{Critical, Warning, Advice}, f.Severity) }
	slices.SortStableFunc(found, func(a, b Finding) int { return rank(a) - rank(b) })
	if h.Findings = append([]Finding{}, found...); h.Status == OK && len(found) > 0 && found[0].Severity != Advice {
		h.Status = Degraded
	}
	return h
}

func (m *Manager) outage(r *reading) error {
	if r.err != nil {
		return r.err
	}
	return m.feed.failure()
}
