package caddysessions

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/dustin/go-humanize"

	"github.com/caddysessions/caddy-sessions/session"
	"github.com/caddysessions/caddy-sessions/session/redisstore"
)

// Redis says how to reach Redis 7 or later, or Valkey. Set one of url, sentinel
// and cluster. Every text field takes {env.NAME} and {file.PATH}.
type Redis struct {
	// A single server, or a proxy's endpoint: redis://, rediss:// or unix://.
	URL string `json:"url,omitempty"`

	// A master that Sentinel watches.
	Sentinel *Sentinel `json:"sentinel,omitempty"`

	// Some nodes of a Redis Cluster, as host:port.
	Cluster []string `json:"cluster,omitempty"`

	// The login to Redis, in place of any in the URL.
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`

	// The login to the sentinels.
	SentinelUsername string `json:"sentinel_username,omitempty"`
	SentinelPassword string `json:"sentinel_password,omitempty"`

	// The database's number. A cluster has only 0.
	DB int `json:"db,omitempty"`

	// Turns TLS on, as rediss:// does.
	TLS *TLS `json:"tls,omitempty"`

	// The most connections to each server. Default: ten for each CPU.
	PoolSize int `json:"pool_size,omitempty"`

	// The longest that a request waits for Redis before it gets 503. Default: 2s.
	Timeout caddy.Duration `json:"timeout,omitempty"`

	// Put before the name of every key, so that fleets can share a Redis.
	KeyPrefix string `json:"key_prefix,omitempty"`
}

// Sentinel names a master, and the sentinels that watch it.
type Sentinel struct {
	MasterName string   `json:"master_name"`
	Addresses  []string `json:"addresses"`
}

// TLS configures the connections to Redis.
type TLS struct {
	// A PEM file of the authorities to trust, in place of the system's.
	CA string `json:"ca,omitempty"`

	// The PEM files of a certificate to present, and of its key.
	ClientCert string `json:"client_cert,omitempty"`
	ClientKey  string `json:"client_key,omitempty"`

	// The name in the servers' certificates, if it is not the one dialled.
	ServerName string `json:"server_name,omitempty"`
}

// Size is a number of bytes. In JSON it is a number, a text such as "64MiB", or "off".
type Size int64

// Off is the Size that turns a thing off.
const Off Size = -1

func parseSize(text string) (Size, error) {
	if strings.EqualFold(text, "off") {
		return Off, nil
	}
	n, err := humanize.ParseBytes(text)
	if err != nil || n == 0 || n > math.MaxInt64 {
		return 0, fmt.Errorf("%q is not a size; write one like 64MiB, or off", text)
	}
	return Size(n), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (s *Size) UnmarshalJSON(data []byte) (err error) {
	*s, err = parseSize(strings.Trim(string(data), `"`))
	return err
}

// MarshalJSON implements json.Marshaler.
func (s Size) MarshalJSON() ([]byte, error) {
	if s == Off {
		return json.Marshal("off")
	}
	return json.Marshal(int64(s))
}

const (
	defaultTimeout = 2 * time.Second
	// A disk can stall for longer than a server should, and has no replica to turn to.
	embeddedTimeout = 10 * time.Second
)

func (r *Redis) check() error {
	switch forms := min(len(r.URL), 1) + min(len(r.Cluster), 1); {
	case r.Sentinel == nil && forms != 1, r.Sentinel != nil && forms != 0:
		return errors.New("redis takes one of url, sentinel and cluster")
	case r.Sentinel != nil && (r.Sentinel.MasterName == "" || len(r.Sentinel.Addresses) == 0):
		return errors.New("redis sentinel takes the master's name, then at least one host:port")
	case r.Sentinel == nil && r.SentinelUsername+r.SentinelPassword != "":
		return errors.New("sentinel_username and sentinel_password go with `redis sentinel` only")
	case r.Cluster != nil && r.DB != 0:
		return errors.New("a Redis Cluster has no db but 0; use key_prefix to share one")
	case r.DB < 0 || r.PoolSize < 0 || r.Timeout < 0:
		return errors.New("db, pool_size and timeout cannot be negative")
	case r.TLS != nil && (r.TLS.ClientCert == "") != (r.TLS.ClientKey == ""):
		return errors.New("client_cert takes a certificate and its key")
	}
	return nil
}

// storeConfig is a store's configuration, with its placeholders resolved.
type storeConfig struct {
	// key is the same for configs that can share an open store.
	key     [sha256.Size]byte
	file    string
	redis   *redisstore.Options
	options session.Options
}

func (a *App) resolveStore() (c storeConfig, err error) {
	dir := filepath.Join(caddy.AppDataDir(), "sessions")
	var r resolver
	if a.Redis == nil {
		c.file, err = filepath.Abs(cmp.Or(r.text("embedded", a.Embedded), filepath.Join(dir, "sessions.db")))
		c.key, c.options.Timeout = sha256.Sum256([]byte(c.file)), embeddedTimeout
		return c, cmp.Or(r.err, err)
	}

	given := a.Redis
	o := &redisstore.Options{
		URL:              r.text("the Redis URL", given.URL),
		Username:         r.text("username", given.Username),
		Password:         r.text("password", given.Password),
		SentinelUsername: r.text("sentinel_username", given.SentinelUsername),
		SentinelPassword: r.text("sentinel_password", given.SentinelPassword),
		KeyPrefix:        r.text("key_prefix", given.KeyPrefix),
		DB:               given.DB,
		PoolSize:         given.PoolSize,
		Timeout:          cmp.Or(time.Duration(given.Timeout), defaultTimeout),
	}
	addresses := given.Cluster
	if s := given.Sentinel; s != nil {
		o.MasterName, addresses = r.text("the master's name", s.MasterName), s.Addresses
	}
	for _, address := range addresses {
		o.Addresses = append(o.Addresses, r.text("a Redis address", address))
	}
	if given.TLS != nil {
		o.TLS = r.tls(given.TLS)
	}
	if r.err != nil {
		return c, r.err
	}
	c.redis, c.key = o, sha256.Sum256(fmt.Appendf(r.seen, "%d %d %d %t", o.DB, o.PoolSize, o.Timeout, o.TLS != nil))
	identity := sha256.Sum256([]byte(o.Identity()))
	c.options = session.Options{Timeout: o.Timeout, LedgerFile: filepath.Join(dir, fmt.Sprintf("%x.ledger", identity[:8]))}
	return c, o.Validate()
}

func resolveSecrets(given []string) ([]string, error) {
	var r resolver
	secrets := slices.Clone(given)
	for i := range secrets {
		secrets[i] = r.text("secret", secrets[i])
	}
	if r.err != nil || len(secrets) == 0 {
		return nil, r.err
	}
	_, err := session.NewKeys(secrets...)
	return secrets, err
}

// A resolver expands placeholders and reads files. It remembers its first
// error, and everything that it resolved.
type resolver struct {
	seen []byte
	err  error
}

func (r *resolver) text(what, given string) string {
	// Other braces stay as they are, since a password may have them.
	value, err := caddy.NewReplacer().ReplaceOrErr(given, true, false)
	if value = strings.TrimSpace(value); err != nil {
		r.fail(fmt.Errorf("%s: %w; set the variable, or check that the file can be read", what, err))
	} else if value == "" && given != "" {
		r.fail(fmt.Errorf("%s is blank", what))
	} else if strings.Contains(value, "{file.") {
		r.fail(fmt.Errorf("%s: the file cannot be read; check its path and permissions", what))
	}
	r.seen = fmt.Appendf(r.seen, "%s=%q", what, value)
	return value
}

func (r *resolver) file(what, given string) []byte {
	data, err := os.ReadFile(r.text(what, given))
	if err != nil {
		r.fail(fmt.Errorf("%s: %w", what, err))
	}
	r.seen = append(r.seen, data...)
	return data
}

func (r *resolver) fail(err error) { r.err = cmp.Or(r.err, err) }

func (r *resolver) tls(given *TLS) *tls.Config {
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: r.text("server_name", given.ServerName)}
	if given.CA != "" {
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(r.file("ca", given.CA)) {
			r.fail(fmt.Errorf("ca: %s has no PEM certificate", given.CA))
		}
	}
	if given.ClientCert != "" {
		cert, err := tls.X509KeyPair(r.file("client_cert", given.ClientCert), r.file("client_cert", given.ClientKey))
		if config.Certificates = []tls.Certificate{cert}; err != nil {
			r.fail(fmt.Errorf("client_cert: %w", err))
		}
	}
	return config
}
