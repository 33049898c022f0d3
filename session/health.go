package session

import (
	"sync/atomic"
	"time"
)

// Status describes a store.
type Status struct {
	Servers []Server
}

// Server describes one Redis server.
type Server struct {
	Address   string `json:"address"`
	Role      string `json:"role"`
	MaxMemory int64  `json:"maxmemory"`
}

// Finding is something that an operator should know, and what to do about it.
type Finding struct {
	Code     string `json:"code"`
	Severity string `json:"severity"`
	Message  string `json:"message"`
}

// Health is the state of the store, as this node sees it.
type Health struct {
	Status   string    `json:"status"`
	Store    string    `json:"store"`
	Sessions int64     `json:"sessions"`
	Findings []Finding `json:"findings"`
	Nodes    []Server  `json:"nodes"`
}

const monitorInterval = 10 * time.Second

type monitor struct {
	memoryLimit  atomic.Int64 // of all masters together; zero if there is none
	unreadableAt atomic.Int64 // when a record last could not be unsealed
}

func (m *Manager) runMonitor() {
	for {
		wait := monitorInterval
		if _, err := m.status(); err != nil {
			wait = time.Second
		}
		if !m.sleep(wait) {
			return
		}
		_, _ = m.syncClock() // the feed reports a store that is down
	}
}

func (m *Manager) status() (Status, error) {
	status, err := ask(m, "status", m.store.Status)
	if err == nil {
		var limit int64
		for _, s := range status.Servers {
			limit += s.MaxMemory
		}
		m.monitor.memoryLimit.Store(limit)
	}
	return status, err
}

// Health examines the store.
func (m *Manager) Health() Health {
	h := Health{Status: "ok", Store: m.store.Kind(), Findings: []Finding{}, Nodes: []Server{}}
	status, err := m.status()
	if err == nil {
		h.Nodes = append(h.Nodes, status.Servers...)
		h.Sessions, err = ask(m, "count", m.store.Count)
	}
	if err == nil {
		err = m.feed.failure()
	}
	if m.feed.split() {
		h.Status, h.Findings = "degraded", append(h.Findings, Finding{"secrets_differ", "critical", ErrSecretsDiffer.Error()})
	}
	if err != nil {
		h.Status, h.Findings = "down", append(h.Findings, Finding{"store_down", "critical", err.Error()})
	}
	return h
}
