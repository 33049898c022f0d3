package boltstore

import (
	"context"

	"github.com/caddysessions/caddy-sessions/session"
)

// Status implements session.Store.
func (s *Store) Status(context.Context) (session.Status, error) { return session.Status{}, nil }
