package caddysessions

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/caddysessions/caddy-sessions/session"
	"github.com/caddysessions/caddy-sessions/session/boltstore"
	"github.com/caddysessions/caddy-sessions/session/redisstore"
)

// nodes keeps a store open across reloads, with its cache and its open streams.
var nodes = caddy.NewUsagePool()

// maxDrain is how long requests may keep a store open that no config uses.
const maxDrain = time.Minute

// A node is an open store, and the configs that use it. The latest of them
// gives it its settings and gets its events.
type node struct {
	manager *session.Manager
	events  *eventQueue

	mu   sync.Mutex
	apps []*App
}

func join(a *App) (*node, error) {
	value, loaded, err := nodes.LoadOrNew(a.store.key, func() (caddy.Destructor, error) { return openNode(a) })
	if err != nil {
		return nil, err
	}
	n := value.(*node)
	if loaded {
		if err := a.deriveKeys(); err != nil {
			_, _ = nodes.Delete(a.store.key)
			return nil, err
		}
	}
	n.change(func() { n.apps = append(n.apps, a) })
	return n, nil
}

func openNode(a *App) (n *node, err error) {
	var store session.Store
	if a.store.redis != nil {
		store, err = redisstore.New(*a.store.redis)
	} else {
		store, err = boltstore.Open(a.store.file)
	}
	if err != nil {
		return nil, err
	}
	// Only now, with the file locked, is it safe to generate its secret.
	if err := a.deriveKeys(); err != nil {
		return nil, errors.Join(err, store.Close())
	}
	n = &node{events: new(eventQueue)}
	options := a.store.options
	options.Observer = observer{n.events}
	n.manager = session.NewManager(store, options, a.settings)
	return n, nil
}

// deriveKeys completes the settings. The embedded store's own secret stays
// valid when the operator gives one, so that this logs nobody out.
func (a *App) deriveKeys() (err error) {
	secrets := a.secrets
	if a.store.redis == nil {
		file := a.store.file + ".secret"
		secret, err := os.ReadFile(file)
		if errors.Is(err, fs.ErrNotExist) && len(secrets) == 0 {
			secret = []byte(rand.Text() + rand.Text() + "\n")
			err = session.ReplaceFile(file, secret)
		}
		if err == nil {
			secrets = append(slices.Clip(secrets), string(secret))
		} else if !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("the embedded store's secret: %w", err)
		}
	}
	a.settings.LongestIdle = cmp.Or(a.settings.LongestIdle, time.Hour)
	a.settings.Keys, err = session.NewKeys(secrets...)
	return err
}

// change edits the list of apps, and hands the node to the latest.
func (n *node) change(edit func()) (users int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	latest := func() *App {
		if len(n.apps) == 0 {
			return nil
		}
		return n.apps[len(n.apps)-1]
	}
	was := latest()
	edit()
	if a := latest(); a != was && a != nil {
		n.manager.Configure(a.settings)
		n.events.app.Store(a)
	}
	return len(n.apps)
}

// leave releases the node. Caddy does not wait for a config's requests before
// it cleans up, so the last config to leave does.
func (n *node) leave(a *App) error {
	users := n.change(func() { n.apps = slices.DeleteFunc(n.apps, func(o *App) bool { return o == a }) })
	if users > 0 || a.requests.Load() == 0 || caddy.Exiting() {
		_, err := nodes.Delete(a.store.key)
		return err
	}
	go func() {
		for start := time.Now(); a.requests.Load() > 0 && time.Since(start) < maxDrain; {
			time.Sleep(100 * time.Millisecond)
		}
		if _, err := nodes.Delete(a.store.key); err != nil {
			a.settings.Logger.Error("closing the session store", zap.Error(err))
		}
	}()
	return nil
}

// Destruct implements caddy.Destructor.
func (n *node) Destruct() error {
	return n.manager.Close()
}

func init() { redis.SetLogger(redisLogger{}) }

// redisLogger keeps go-redis off standard error. The manager reports what matters.
type redisLogger struct{}

func (redisLogger) Printf(_ context.Context, format string, args ...any) {
	caddy.Log().Named("redis").Sugar().Debugf(format, args...)
}
