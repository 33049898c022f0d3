package caddysessions

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddysessions/caddy-sessions/session"
)

// healthCollector exports the manager's last examination, so that a scrape
// costs the store nothing.
type healthCollector struct{ manager *session.Manager }

// Describe declares nothing, since the metrics depend on the store.
func (healthCollector) Describe(chan<- *prometheus.Desc) {}

func (c healthCollector) Collect(ch chan<- prometheus.Metric) {
	h, out := c.manager.LastHealth(), exporter{ch: ch}
	out.gauge("store_up", "Whether this node can serve sessions.", oneIf(h.Status != session.Down))
	if h.Status != session.Down {
		out.gauge("active", "Sessions in the store, which all nodes share.", float64(h.Sessions))
	}

	// Advice is left out: only a call for health looks for all of it.
	faults := make(map[session.Finding]float64)
	for _, f := range h.Findings {
		if f.Message = ""; f.Severity != session.Advice {
			faults[f]++
		}
	}
	for f, n := range faults {
		exporter{ch, prometheus.Labels{"code": f.Code, "severity": f.Severity}}.gauge("findings", "Warnings and critical findings of health.", n)
	}

	if f := h.File; f != nil {
		out.gauge("file_size_bytes", "Size of the embedded store.", float64(f.Size))
		if f.DiskFree >= 0 {
			out.gauge("disk_free_bytes", "Free space on the embedded store's disk.", float64(f.DiskFree))
		}
	}
	for _, s := range h.Nodes {
		if s.Described && !s.Standby {
			exporter{ch, prometheus.Labels{"server": s.Address}}.server(s)
		}
	}
}

type exporter struct {
	ch     chan<- prometheus.Metric
	labels prometheus.Labels
}

func (e exporter) server(s session.Server) {
	e.gauge("redis_memory_used_bytes", "Redis's used_memory.", float64(s.UsedMemory))
	e.gauge("redis_memory_rss_bytes", "Redis's used_memory_rss.", float64(s.UsedMemoryRSS))
	e.gauge("redis_memory_max_bytes", "Redis's maxmemory, or 0.", float64(s.MaxMemory))
	e.gauge("redis_connected_clients", "Connections to Redis, from all its clients.", float64(s.ConnectedClients))
	e.gauge("redis_replicas", "Replicas that are in sync.", float64(len(s.Replicas)))
	e.gauge("redis_latency_seconds", "Round trip of the last INFO.", s.LatencyMS/1000)
	e.counter("redis_cpu_seconds_total", "CPU time of Redis's main thread.", s.CPUSeconds)
	e.counter("redis_commands_total", "Commands that Redis ran, for all its clients.", float64(s.Commands))
	e.counter("redis_evicted_keys_total", "Keys that Redis evicted for want of memory.", float64(s.EvictedKeys))
	e.counter("redis_expired_keys_total", "Keys whose TTL ran out.", float64(s.ExpiredKeys))
	e.counter("redis_keyspace_hits_total", "Reads that found their key.", float64(s.KeyspaceHits))
	e.counter("redis_keyspace_misses_total", "Reads that did not find their key.", float64(s.KeyspaceMisses))
}

func (e exporter) gauge(name, help string, value float64) {
	e.send(name, help, prometheus.GaugeValue, value)
}

func (e exporter) counter(name, help string, value float64) {
	e.send(name, help, prometheus.CounterValue, value)
}

func (e exporter) send(name, help string, kind prometheus.ValueType, value float64) {
	e.ch <- prometheus.MustNewConstMetric(prometheus.NewDesc(metricPrefix+name, help, nil, e.labels), kind, value)
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
