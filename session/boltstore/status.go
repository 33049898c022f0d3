package boltstore

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/caddysessions/caddy-sessions/session"
)

// failureMemory is how long a failed write is reported. A later success proves
// nothing: on a full disk, writes that need no new page go on working.
const failureMemory = 15 * time.Second

// A trail is what recent writes have shown.
type trail struct {
	mu       sync.Mutex
	took     time.Duration
	failure  error
	failedAt time.Time
}

// update runs a transaction, and notes how it went.
func (s *Store) update(f func(*bolt.Tx) error) error {
	start := time.Now()
	err := s.db.Update(f)
	s.trail.mu.Lock()
	defer s.trail.mu.Unlock()
	if s.trail.took = time.Since(start); err != nil {
		s.trail.failure, s.trail.failedAt = err, time.Now()
	}
	return err
}

// Status implements session.Store.
func (s *Store) Status(context.Context, bool) (session.Status, error) {
	file := &session.File{Path: s.db.Path(), DiskFree: diskFree(filepath.Dir(s.db.Path()))}
	if stat, err := os.Stat(file.Path); err != nil {
		file.Error = err.Error()
	} else {
		file.Size = stat.Size()
	}
	s.trail.mu.Lock()
	defer s.trail.mu.Unlock()
	file.LatencyMS = float64(s.trail.took.Microseconds()) / 1000
	if s.trail.failure != nil && time.Since(s.trail.failedAt) < failureMemory {
		file.Error = s.trail.failure.Error()
	}
	return session.Status{File: file}, nil
}
