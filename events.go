package caddysessions

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddysessions/caddy-sessions/session"
)

// maxQueuedEvents is how far event handlers may fall behind before events are dropped.
const maxQueuedEvents = 250_000

// An eventQueue stands between requests and Caddy's events app, which runs
// its handlers in the caller's goroutine.
type eventQueue struct {
	app atomic.Pointer[App] // the live config

	mu      sync.Mutex
	waiting []session.Event
	dropped int
	running bool
}

func (q *eventQueue) add(e session.Event) {
	if a := q.app.Load(); a == nil || !a.events.ShouldEmit(e.Name) {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == maxQueuedEvents {
		q.dropped++
		return
	}
	if q.waiting = append(q.waiting, e); !q.running {
		q.running = true
		go q.run()
	}
}

func (q *eventQueue) run() {
	for {
		q.mu.Lock()
		events, dropped := q.waiting, q.dropped
		q.waiting, q.dropped, q.running = nil, 0, len(events) > 0
		q.mu.Unlock()
		if len(events) == 0 {
			return
		}
		if dropped > 0 {
			q.app.Load().settings.Logger.Error("event handlers are too slow, so events were dropped", zap.Int("events", dropped))
		}
		for _, e := range events {
			q.app.Load().emit(e)
		}
	}
}

func (a *App) emit(e session.Event) {
	// An event that was queued is delivered even if a reload has just begun.
	ctx := a.ctx
	ctx.Context = context.WithValue(context.WithoutCancel(ctx.Context), caddy.ReplacerCtxKey, caddy.NewReplacer())
	a.events.Emit(ctx, e.Name, map[string]any{
		"id": e.ID.String(), "tenant": e.Tenant, "user": e.User, "ip": e.IP, "reason": e.Reason,
	})
}
