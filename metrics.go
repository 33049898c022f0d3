package caddysessions

import (
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddysessions/caddy-sessions/session"
)

// observer passes what a manager does on to events.
type observer struct{ events *eventQueue }

func (o observer) Event(e session.Event)                { o.events.add(e) }
func (observer) Lookup(session.Outcome)                 {}
func (observer) StoreCall(string, time.Duration, error) {}

func (a *App) registerMetrics(caddy.Context) error { return nil }
