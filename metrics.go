package caddysessions

import (
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddysessions/caddy-sessions/session"
)

const metricPrefix = "caddy_sessions_"

// counters belong to the process. Each config has a new registry, and
// registers the same ones, so a reload resets nothing.
var counters = newCounters()

type counterSet struct {
	all      []prometheus.Collector
	lookups  [session.Failed + 1]prometheus.Counter // by outcome, so that a request looks up no label
	events   map[string]*prometheus.CounterVec
	duration *prometheus.HistogramVec
	failures *prometheus.CounterVec
}

func newCounters() *counterSet {
	c := &counterSet{events: make(map[string]*prometheus.CounterVec)}
	counter := func(name, help, label string) *prometheus.CounterVec {
		vec := prometheus.NewCounterVec(prometheus.CounterOpts{Name: metricPrefix + name + "_total", Help: help}, []string{label})
		c.all = append(c.all, vec)
		return vec
	}
	lookups := counter("lookups", "Tokens looked up: hit (in the cache), miss (found in the store), unknown or error.", "outcome")
	for outcome := range c.lookups {
		c.lookups[outcome] = lookups.WithLabelValues(session.Outcome(outcome).String())
	}
	for _, cause := range session.Causes() {
		if c.events[cause.Name] == nil {
			c.events[cause.Name] = counter(cause.Name, "Sessions that this node reported as "+cause.Name+".", "reason")
		}
		c.events[cause.Name].WithLabelValues(cause.Reason) // increase() misses a series' first value
	}
	c.failures = counter("store_errors", "Calls to the store that failed.", "op")
	c.duration = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    metricPrefix + "store_duration_seconds",
		Help:    "How long calls to the store took.",
		Buckets: []float64{.00025, .001, .0025, .01, .025, .1, .25, 1, 2.5},
	}, []string{"op"})
	c.all = append(c.all, c.duration)
	return c
}

// observer passes what a manager does on to metrics and events.
type observer struct{ events *eventQueue }

func (o observer) Event(e session.Event) {
	counters.events[e.Name].WithLabelValues(e.Reason).Inc()
	o.events.add(e)
}

func (observer) Lookup(outcome session.Outcome) { counters.lookups[outcome].Inc() }

func (observer) StoreCall(op string, took time.Duration, err error) {
	counters.duration.WithLabelValues(op).Observe(took.Seconds())
	if failures := counters.failures.WithLabelValues(op); err != nil && !errors.Is(err, session.ErrBadCursor) {
		failures.Inc()
	}
}

func (a *App) registerMetrics(m *session.Manager) error {
	registry := a.ctx.GetMetricsRegistry()
	err := registry.Register(healthCollector{m})
	for _, c := range counters.all {
		err = errors.Join(err, registry.Register(c))
	}
	return err
}
