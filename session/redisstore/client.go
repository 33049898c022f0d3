package redisstore

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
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
		Username:         o.Username,
		Password:         o.Password,
		DB:               o.DB,
		TLSConfig:        o.TLS,
		PoolSize:         o.PoolSize,
		PipelinePoolSize: -1, // a second pool, which pool_size would not bound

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
		s.cluster.OnNewNode(func(node *redis.Client) { node.AddHook(briefDiscovery{limit: o.Timeout / 2}) })
		s.client = s.cluster
	case kindSentinel:
		s.watch = newWatch(o, &common)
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

// Kind implements session.Store.
func (s *Store) Kind() string { return s.kind }

// Close implements session.Store.
func (s *Store) Close() error {
	if s.watch != nil {
		return s.watch.close()
	}
	return s.client.Close()
}
