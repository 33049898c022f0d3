package redisstore

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// Options say how to reach Redis: by URL, or through Addresses, which are a
// cluster's unless MasterName makes them sentinels'.
type Options struct {
	URL        string
	MasterName string
	Addresses  []string

	// These take the place of the URL's, if they are set.
	Username, Password string
	DB                 int
	TLS                *tls.Config

	SentinelUsername, SentinelPassword string

	PoolSize  int
	Timeout   time.Duration
	KeyPrefix string
}

// The kinds of Redis.
const (
	kindSingle   = "redis"
	kindSentinel = "sentinel"
	kindCluster  = "cluster"
)

func (o *Options) kind() string {
	switch {
	case o.URL != "":
		return kindSingle
	case o.MasterName != "":
		return kindSentinel
	}
	return kindCluster
}

// Validate checks the options without connecting.
func (o *Options) Validate() error {
	if strings.ContainsAny(o.KeyPrefix, "{}") {
		return errors.New("key_prefix must not contain braces, which choose a key's slot in Redis Cluster")
	}
	for _, address := range o.Addresses {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return errors.New("each sentinel or cluster address must be host:port, such as redis-1:6379")
		}
	}
	if o.URL == "" {
		return nil
	}
	_, err := parseURL(o.URL)
	return err
}

func parseURL(raw string) (*redis.Options, error) {
	const want = "write redis://host:port/db, rediss://host:port/db or unix:///path"
	// These errors would quote the URL, or part of a password that was not escaped.
	u, err := url.Parse(raw)
	if err != nil || u.Opaque != "" || u.Scheme != "unix" && strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return nil, errors.New("the Redis URL is malformed; " + want + ", and put a password with punctuation on a `password` line")
	}
	opts, err := redis.ParseURL(raw)
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, want)
	}
	return opts, nil
}

// Identity tells one store from another, whatever the credentials.
func (o *Options) Identity() string {
	where, db := cmp.Or(o.MasterName, strings.Join(slices.Sorted(slices.Values(o.Addresses)), ",")), o.DB
	if opts, err := parseURL(o.URL); err == nil {
		where, db = opts.Addr, cmp.Or(db, opts.DB)
	}
	return fmt.Sprint(o.kind(), " ", where, " ", db, " ", o.KeyPrefix)
}

// connect makes the clients, which dial when they are first used.
func (s *Store) connect(o *Options) error {
	common := redis.UniversalOptions{
		Addrs:            o.Addresses,
		MasterName:       o.MasterName,
		Username:         o.Username,
		Password:         o.Password,
		SentinelUsername: o.SentinelUsername,
		SentinelPassword: o.SentinelPassword,
		DB:               o.DB,
		TLSConfig:        o.TLS,
		PoolSize:         o.PoolSize,

		// Without this, go-redis ignores deadlines.
		ContextTimeoutEnabled: true,
		DialTimeout:           o.Timeout,
		ReadTimeout:           o.Timeout,
		WriteTimeout:          o.Timeout,
		// One retry replaces a connection that the server closed. The manager
		// does the rest, with backoff.
		MaxRetries:    1,
		DialerRetries: 1,

		// Proxies and strict ACLs refuse the commands behind these.
		Protocol:                 2,
		DisableIdentity:          true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
	switch s.kind {
	case kindCluster:
		s.cluster = redis.NewClusterClient(common.Cluster())
		s.client = s.cluster
	case kindSentinel:
		s.client, s.masterName = redis.NewFailoverClient(common.Failover()), o.MasterName
		s.client.AddHook(&s.dialled)
		for _, address := range o.Addresses {
			opts := common.Simple()
			opts.Addr, opts.DB, opts.Username, opts.Password = address, 0, o.SentinelUsername, o.SentinelPassword
			s.sentinels = append(s.sentinels, redis.NewSentinelClient(opts))
		}
	default:
		given, err := parseURL(o.URL)
		if err != nil {
			return err
		}
		opts := common.Simple()
		opts.Network, opts.Addr = given.Network, given.Addr
		opts.Username, opts.Password = cmp.Or(o.Username, given.Username), cmp.Or(o.Password, given.Password)
		opts.DB, opts.PoolSize = cmp.Or(o.DB, given.DB), cmp.Or(o.PoolSize, given.PoolSize)
		opts.TLSConfig = cmp.Or(o.TLS, given.TLSConfig)
		s.client = redis.NewClient(opts)
	}
	return nil
}

// Steady implements session.Store. During a Sentinel failover the old master
// goes on taking writes, which are then lost.
func (s *Store) Steady(ctx context.Context) error {
	// A sentinel that does not answer is not directing any node either.
	ctx, cancel := context.WithTimeout(ctx, s.timeout/4)
	defer cancel()
	masters := make([]map[string]string, len(s.sentinels))
	var wg sync.WaitGroup
	for i, sentinel := range s.sentinels {
		wg.Go(func() { masters[i] = sentinel.Master(ctx, s.masterName).Val() })
	}
	wg.Wait()
	masters = slices.DeleteFunc(masters, func(m map[string]string) bool { return len(m) == 0 })
	for _, m := range masters {
		if strings.Contains(m["flags"], "failover_in_progress") || m["ip"] != masters[0]["ip"] || m["port"] != masters[0]["port"] {
			return errors.New("a Sentinel failover is under way; try again in a few seconds")
		}
	}
	return nil
}

// Kind implements session.Store.
func (s *Store) Kind() string { return s.kind }

// Close implements session.Store.
func (s *Store) Close() error {
	err := s.client.Close()
	for _, sentinel := range s.sentinels {
		err = errors.Join(err, sentinel.Close())
	}
	return err
}
