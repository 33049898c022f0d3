package redisstore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/caddysessions/caddy-sessions/session"
)

// Status implements session.Store. It fails only if it knows of no server.
func (s *Store) Status(ctx context.Context, thorough bool) (session.Status, error) {
	e := examination{Store: s, thorough: thorough}
	masters, replicas, err := e.clients(ctx)
	if err != nil {
		return session.Status{}, err
	}
	var wg sync.WaitGroup
	for _, c := range masters {
		wg.Go(func() { e.master(ctx, c) })
	}
	for _, c := range replicas {
		wg.Go(func() { e.replica(ctx, c) })
	}
	wg.Wait()
	slices.SortFunc(e.servers, func(a, b session.Server) int {
		return cmp.Or(cmp.Compare(a.Role, b.Role), cmp.Compare(a.Address, b.Address))
	})
	return session.Status{Servers: e.servers, Commands: int(e.commands.Load())}, nil
}

// An examination is one call of Status. Every command in it may be forbidden.
type examination struct {
	*Store
	thorough bool
	commands atomic.Int64

	mu      sync.Mutex
	servers []session.Server
}

func (e *examination) add(s session.Server) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.servers = append(e.servers, s)
}

// briefly bounds a wait for a server that requests do not depend on.
func (e *examination) briefly(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, e.timeout/4)
}

func (e *examination) clients(ctx context.Context) (masters, replicas []*redis.Client, err error) {
	if e.watch != nil {
		m, err := e.watch.current(ctx)
		if err != nil {
			return nil, nil, err
		}
		return []*redis.Client{m.Client}, nil, nil
	}
	if e.cluster == nil {
		return []*redis.Client{e.client.(*redis.Client)}, nil, nil
	}
	// Each of these asks any one server for the layout, and keeps the old one if it fails.
	collect := func(each func(context.Context, func(context.Context, *redis.Client) error) error) (found []*redis.Client, err error) {
		ctx, cancel := e.briefly(ctx)
		defer cancel()
		e.commands.Add(1)
		err = each(ctx, func(_ context.Context, c *redis.Client) error {
			e.mu.Lock()
			defer e.mu.Unlock()
			found = append(found, c)
			return nil
		})
		return found, err
	}
	if masters, err = collect(e.cluster.ForEachMaster); err == nil && e.thorough {
		replicas, err = collect(e.cluster.ForEachSlave)
	}
	return masters, replicas, err
}

// describe fills in what INFO and CONFIG tell.
func (e *examination) describe(ctx context.Context, c *redis.Client) (session.Server, info, error) {
	e.commands.Add(1)
	start := time.Now()
	text, err := c.Info(ctx).Result()
	took := time.Since(start)
	fields := parseInfo(text)
	server := fields.server()
	server.Address, server.LatencyMS = c.Options().Addr, float64(took.Microseconds())/1000
	if e.thorough && server.Described {
		e.commands.Add(1)
		server.Persistence = fields.persistence(c.ConfigGet(ctx, "save").Val())
	}
	return server, fields, err
}

func (e *examination) master(ctx context.Context, c *redis.Client) {
	server, fields, _ := e.describe(ctx, c) // if it is down, the trial write says so
	if server.Described {
		server.Slow = e.slowCommands(ctx, c, time.UnixMicro(fields.number("server_time_usec")))
	}
	if !server.Described || server.NearlyFull() {
		if err := e.tryWrite(ctx, c); err != nil {
			server.Error = err.Error()
		}
	}
	e.add(server)

	// Behind a plain URL, the replicas' addresses may be on a network of their own.
	if e.kind != kindSentinel || !e.thorough {
		return
	}
	var wg sync.WaitGroup
	for _, r := range server.Replicas {
		wg.Go(func() {
			o := c.Options()
			replica := redis.NewClient(&redis.Options{
				Addr: r.Address, Username: o.Username, Password: o.Password, TLSConfig: o.TLSConfig,
				Protocol: o.Protocol, DisableIdentity: true, ContextTimeoutEnabled: true, MaxRetries: -1, DialerRetries: 1,
			})
			e.replica(ctx, replica)
			_ = replica.Close() // it wrote nothing
		})
	}
	wg.Wait()
}

func (e *examination) replica(ctx context.Context, c *redis.Client) {
	ctx, cancel := e.briefly(ctx)
	defer cancel()
	server, _, err := e.describe(ctx, c)
	if server.Role, server.Standby = session.Replica, true; err != nil {
		server.Error = err.Error()
	}
	e.add(server)
}

// slowCommands keeps only durations: the arguments may be anyone's secrets.
func (e *examination) slowCommands(ctx context.Context, c *redis.Client, now time.Time) (slow []time.Duration) {
	const entries = 32
	e.commands.Add(1)
	for _, entry := range c.SlowLogGet(ctx, entries).Val() {
		if now.Sub(entry.Time) <= time.Minute {
			slow = append(slow, entry.Duration)
		}
	}
	return slow
}

// tryWrite meets the refusal that a login would. XX keeps it from making a key.
func (e *examination) tryWrite(ctx context.Context, c *redis.Client) error {
	const slots = 16384
	for i := range slots {
		key := e.prefix + "session_probe:" + strconv.Itoa(i)
		if e.cluster != nil {
			if owner, err := e.cluster.MasterForKey(ctx, key); err != nil {
				return err
			} else if owner != c {
				continue
			}
		}
		e.commands.Add(1)
		if err := c.Do(ctx, "set", key, "", "xx", "px", 1000).Err(); !errors.Is(err, redis.Nil) {
			return err
		}
		break
	}
	return nil
}
