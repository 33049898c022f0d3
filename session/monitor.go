package session

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	monitorInterval = 10 * time.Second
	// commandPace stretches the interval for a store with many servers, so
	// that watching it costs under 0.7 commands a second.
	commandPace = 1500 * time.Millisecond
	// monitorCommands are those for the count and the clock.
	monitorCommands = 3

	historyLength = time.Hour
	// trendLength is how far back a counter is compared, to tell that it is rising.
	trendLength = 30 * time.Second
)

// Sample is the store at one moment of its history. Sums are over all masters.
type Sample struct {
	Time     time.Time `json:"time"`
	Sessions int64     `json:"sessions"`
	// LatencyMS is the slowest master's, or that of the embedded store's last write.
	LatencyMS float64 `json:"latency_ms"`
	// FileSize is for the embedded store, and the rest for Redis.
	FileSize   int64 `json:"file_size"`
	UsedMemory int64 `json:"used_memory"`
	// MemoryLimit is zero if there is none.
	MemoryLimit     int64   `json:"memory_limit"`
	EvictionsPerSec float64 `json:"evictions_per_sec"`
	CommandsPerSec  float64 `json:"commands_per_sec"`
	// CPUPercent is the busiest master's.
	CPUPercent float64 `json:"cpu_percent"`
}

// History returns this node's samples of the last hour, oldest first. They are
// ten seconds apart, or more on a cluster, with none while the store was down.
func (m *Manager) History() []Sample {
	m.monitor.mu.Lock()
	defer m.monitor.mu.Unlock()
	return slices.Clone(m.monitor.samples)
}

// The monitor examines the store at intervals, since rates take two readings.
type monitor struct {
	memoryLimit  atomic.Int64 // of all masters together; zero if there is none
	unreadableAt atomic.Int64 // when a record last could not be unsealed
	latest       atomic.Pointer[reading]

	mu      sync.Mutex
	recent  []*reading // oldest first, reaching back trendLength
	samples []Sample
}

// A reading is one examination of the store. It does not change once it is shared.
type reading struct {
	Status
	at       time.Time
	sessions int64
	err      error
}

// server returns an earlier state of s, or s itself if the reading has none
// that its counters can be compared with.
func (r *reading) server(s Server) Server {
	if r != nil {
		for _, old := range r.Servers {
			if old.Address == s.Address && old.Commands > 0 && old.Commands <= s.Commands {
				return old
			}
		}
	}
	return s
}

func (m *Manager) runMonitor() {
	for {
		wait := time.Second
		r := m.examine(false)
		if r.err == nil {
			wait = max(monitorInterval, time.Duration(r.Commands+monitorCommands)*commandPace)
		}
		m.monitor.record(r)
		if !m.sleep(wait) {
			return
		}
		if r.err == nil {
			_, _ = m.syncClock() // the feed reports a store that is down
		}
	}
}

func (m *Manager) examine(thorough bool) *reading {
	r := &reading{at: time.Now()}
	var counting sync.WaitGroup
	var countErr error
	counting.Go(func() { r.sessions, countErr = ask(m, "count", m.store.Count) })
	r.Status, r.err = ask(m, "status", func(ctx context.Context) (Status, error) { return m.store.Status(ctx, thorough) })
	counting.Wait()
	r.err = cmp.Or(r.err, countErr)

	before := m.monitor.baseline(r.at)
	var smallest, masters int64
	for i := range r.Servers {
		s := &r.Servers[i]
		if used := s.CPUSeconds - before.server(*s).CPUSeconds; used > 0 {
			s.CPUPercent = min(math.Round(1000*used/r.at.Sub(before.at).Seconds())/10, 100)
		}
		if s.Standby {
			continue
		}
		if masters++; s.MaxMemory > 0 && (smallest == 0 || s.MaxMemory < smallest) {
			smallest = s.MaxMemory
		}
	}
	if r.err == nil {
		// Sessions spread evenly, so the smallest master is the first to fill.
		m.monitor.memoryLimit.Store(smallest * masters)
	}
	m.monitor.latest.Store(r)
	return r
}

// baseline returns the last reading that is old enough to give a rate, or nil.
func (o *monitor) baseline(now time.Time) *reading {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, r := range slices.Backward(o.recent) {
		if now.Sub(r.at) >= time.Second {
			return r
		}
	}
	return nil
}

func (o *monitor) oldest() *reading {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.recent) == 0 {
		return nil
	}
	return o.recent[0]
}

// record adds a reading to the history.
func (o *monitor) record(r *reading) {
	before := o.baseline(r.at)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.samples = slices.DeleteFunc(o.samples, func(s Sample) bool { return r.at.Sub(s.Time) > historyLength })
	if r.err != nil {
		return
	}
	o.samples = append(o.samples, r.sample(before))
	for len(o.recent) > 1 && r.at.Sub(o.recent[0].at) > trendLength {
		o.recent = o.recent[1:]
	}
	o.recent = append(o.recent, r)
}

func (r *reading) sample(before *reading) Sample {
	sample := Sample{Time: r.at, Sessions: r.sessions}
	if r.File != nil {
		sample.FileSize, sample.LatencyMS = r.File.Size, r.File.LatencyMS
	}
	for _, s := range r.Servers {
		sample.UsedMemory += s.UsedMemory
		sample.MemoryLimit += s.MaxMemory
		sample.CPUPercent = max(sample.CPUPercent, s.CPUPercent)
		sample.LatencyMS = max(sample.LatencyMS, s.LatencyMS)
		if old := before.server(s); old.Commands < s.Commands {
			seconds := r.at.Sub(before.at).Seconds()
			sample.CommandsPerSec += float64(s.Commands-old.Commands) / seconds
			sample.EvictionsPerSec += float64(max(s.EvictedKeys-old.EvictedKeys, 0)) / seconds
		} else {
			sample.CommandsPerSec += float64(s.OpsPerSec)
		}
	}
	return sample
}
