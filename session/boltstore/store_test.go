package boltstore_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddysessions/caddy-sessions/session"
	"github.com/caddysessions/caddy-sessions/session/boltstore"
	"github.com/caddysessions/caddy-sessions/session/storetest"
)

func open(t *testing.T, file string) session.Store {
	store, err := boltstore.Open(file)
	if err != nil {
		t.Fatal(err)
	}
	return store
}

func TestContract(t *testing.T) {
	storetest.Run(t, func(t *testing.T) session.Store { return open(t, filepath.Join(t.TempDir(), "new", "sessions.db")) })
}

func TestAFileInUseSaysWhatToDo(t *testing.T) {
	file := filepath.Join(t.TempDir(), "sessions.db")
	first := open(t, file)
	if _, err := boltstore.Open(file); err == nil || !strings.Contains(err.Error(), "its own `embedded` file") {
		t.Errorf("got %v", err)
	}
	if err := first.Close(); err != nil {
		t.Fatal(err)
	}
}
