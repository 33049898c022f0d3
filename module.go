// Package caddysessions gives unmodified web apps session control at the edge:
// their cookies stay on the server, the browser gets an opaque token, and an
// operator can list sessions and revoke them on every node at once.
//
// Importing the package registers all its modules with Caddy.
package caddysessions

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/caddyserver/caddy/v2/modules/caddyevents"

	"github.com/caddysessions/caddy-sessions/cli"
	"github.com/caddysessions/caddy-sessions/handlers"
	"github.com/caddysessions/caddy-sessions/session"
)

func init() {
	caddy.RegisterModule(new(App))
	caddy.RegisterModule(new(handlers.Handler))
	caddy.RegisterModule(handlers.Admin{})
	caddycmd.RegisterCommand(cli.Command)
}

// App owns the store that all session handlers share. It needs no
// configuration: by default sessions are kept in a file in Caddy's data directory.
//
// It emits the events `created`, `revoked`, `expired` and `ended`, each on one
// node of a fleet, with the session's `id`, `tenant`, `user` and `ip`, and a `reason`.
type App struct {
	// Keeps sessions in Redis, which any number of nodes can share.
	Redis *Redis `json:"redis,omitempty"`

	// The file of the embedded store, which serves one node. Default:
	// sessions/sessions.db in Caddy's data directory.
	Embedded string `json:"embedded,omitempty"`

	// The secret that seals sessions, then any older ones that still open
	// them. Use {env.NAME} or {file.PATH} to keep it out of the config.
	// Required with Redis; the embedded store generates one.
	Secret []string `json:"secret,omitempty"`

	// The memory in which this node caches sessions, as a size or "off".
	// Default: 64MiB.
	CacheSize Size `json:"cache_size,omitempty"`

	// The most sessions that have no user. Default: 100,000, or as many as fit
	// in a quarter of Redis's maxmemory.
	MaxAnonymous int `json:"max_anonymous,omitempty"`

	ctx      caddy.Context
	events   *caddyevents.App
	store    storeConfig
	secrets  []string
	settings session.Settings
	requests atomic.Int64

	joining sync.Once
	node    *node
	err     error
}

const defaultCacheSize = 64 << 20

// CaddyModule returns the Caddy module information.
func (*App) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: handlers.AppName, New: func() caddy.Module { return new(App) }}
}

// Provision resolves the configuration. It neither dials nor writes, since
// `caddy validate` runs it too.
func (a *App) Provision(ctx caddy.Context) (err error) {
	if err := a.check(); err != nil {
		return err
	}
	if a.secrets, err = resolveSecrets(a.Secret); err != nil {
		return err
	}
	if a.store, err = a.resolveStore(); err != nil {
		return err
	}
	events, err := ctx.App("events")
	if err != nil {
		return err
	}
	a.ctx, a.events = ctx, events.(*caddyevents.App)
	a.settings = session.Settings{
		CacheSize:    uint64(max(cmp.Or(a.CacheSize, defaultCacheSize), 0)),
		MaxAnonymous: a.MaxAnonymous,
		Logger:       ctx.Logger(),
	}
	return nil
}

// check finds the mistakes that need no placeholder resolved.
func (a *App) check() error {
	switch {
	case a.Redis != nil && a.Embedded != "":
		return errors.New("redis and embedded are two stores; keep one")
	case a.MaxAnonymous < 0:
		return errors.New("max_anonymous must be at least 1")
	case a.Redis == nil:
		return nil
	case len(a.Secret) == 0:
		return errors.New("redis needs a secret that all nodes share: make one with `openssl rand -base64 32`, " +
			"put it in the environment as SESSION_SECRET, and add `secret {env.SESSION_SECRET}`")
	}
	return a.Redis.check()
}

// Start opens the store. It does not wait for Redis.
func (a *App) Start() error {
	m, err := a.Manager()
	if err != nil {
		return err
	}
	return a.registerMetrics(m)
}

// Stop does nothing: requests may still be running. See Cleanup.
func (a *App) Stop() error { return nil }

// Cleanup lets go of the store, once this config's requests are over.
func (a *App) Cleanup() error {
	a.joining.Do(func() { a.err = errors.New("the config has been unloaded") })
	if a.node == nil {
		return nil
	}
	return a.node.leave(a)
}

// Manager implements handlers.App.
func (a *App) Manager() (*session.Manager, error) {
	a.joining.Do(func() { a.node, a.err = join(a) })
	if a.err != nil {
		return nil, a.err
	}
	return a.node.manager, nil
}

// Expect implements handlers.App.
func (a *App) Expect(idle time.Duration) {
	a.settings.LongestIdle = max(a.settings.LongestIdle, idle)
}

// Requests implements handlers.App.
func (a *App) Requests() *atomic.Int64 { return &a.requests }

// Interface guards
var (
	_ caddy.App          = (*App)(nil)
	_ caddy.Provisioner  = (*App)(nil)
	_ caddy.CleanerUpper = (*App)(nil)
	_ handlers.App       = (*App)(nil)
)
