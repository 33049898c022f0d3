package harness

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"testing"
	"time"
)

// Admin is a client of one Caddy's admin API. Queries are written as in a URL:
// "user=alice&tenant=wiki". All methods but Call fail the test on an error.
type Admin struct {
	t    testing.TB
	Addr string
}

// Session is one entry of the session list.
type Session struct {
	ID        string    `json:"id"`
	Tenant    string    `json:"tenant"`
	User      string    `json:"user"`
	Created   time.Time `json:"created"`
	LastSeen  time.Time `json:"last_seen"`
	Expires   time.Time `json:"expires"`
	IP        string    `json:"ip"`
	UserAgent string    `json:"user_agent"`
	Cookies   []string  `json:"cookies"`
}

// Page is one page of the session list.
type Page struct {
	Sessions []Session `json:"sessions"`
	Next     string    `json:"next"`
}

// Health is the answer of /sessions/health.
type Health struct {
	Status   string    `json:"status"`
	Store    string    `json:"store"`
	Sessions int       `json:"sessions"`
	Findings []Finding `json:"findings"`
	Nodes    []Node    `json:"nodes"`
}

// Finding is one diagnosis in Health.
type Finding struct {
	Code     string `json:"code"`
	Severity string `json:"severity"`
	Message  string `json:"message"`
}

// Node is one Redis server in Health.
type Node struct {
	Address          string  `json:"address"`
	Role             string  `json:"role"`
	UsedMemory       int64   `json:"used_memory"`
	UsedMemoryRSS    int64   `json:"used_memory_rss"`
	MaxMemory        int64   `json:"maxmemory"`
	MaxMemoryPolicy  string  `json:"maxmemory_policy"`
	EvictedKeys      int64   `json:"evicted_keys"`
	ExpiredKeys      int64   `json:"expired_keys"`
	KeyspaceHits     int64   `json:"keyspace_hits"`
	KeyspaceMisses   int64   `json:"keyspace_misses"`
	ConnectedClients int64   `json:"connected_clients"`
	OpsPerSec        float64 `json:"instantaneous_ops_per_sec"`
	CPUPercent       float64 `json:"cpu_percent"`
	LatencyMS        float64 `json:"latency_ms"`
	Persistence      string  `json:"persistence"`
}

// APIError is an answer that reports a failure.
type APIError struct {
	Status int
	Body   string
}

func (e *APIError) Error() string { return fmt.Sprintf("admin API: status %d: %s", e.Status, e.Body) }

// Call sends a request and decodes the JSON answer into out, unless out is nil.
// A status of 400 or more gives an *APIError.
func (a *Admin) Call(method, target string, out any) error {
	req, err := http.NewRequest(method, "http://"+a.Addr+target, nil)
	if err != nil {
		return err
	}
	status, body, err := send(req)
	switch {
	case err != nil:
		return err
	case status >= http.StatusBadRequest:
		return &APIError{Status: status, Body: string(body)}
	case out == nil:
		return nil
	}
	return json.Unmarshal(body, out)
}

// Page returns one page of the sessions that match query.
func (a *Admin) Page(query string) (page Page) {
	a.t.Helper()
	must(a.t, a.Call(http.MethodGet, "/sessions?"+query, &page))
	return page
}

// List returns the sessions that match query, from all pages.
func (a *Admin) List(query string) []Session {
	a.t.Helper()
	page := a.Page(query)
	all := page.Sessions
	for page.Next != "" {
		page = a.Page(query + "&cursor=" + url.QueryEscape(page.Next))
		all = append(all, page.Sessions...)
	}
	return all
}

// Show returns one session.
func (a *Admin) Show(id string) (s Session) {
	a.t.Helper()
	must(a.t, a.Call(http.MethodGet, "/sessions/"+id, &s))
	return s
}

// Revoke ends the sessions that match query and returns their number.
func (a *Admin) Revoke(query string) int {
	a.t.Helper()
	return a.revoke("/sessions?" + query)
}

// RevokeID ends one session and returns the number reported.
func (a *Admin) RevokeID(id string) int {
	a.t.Helper()
	return a.revoke("/sessions/" + id)
}

func (a *Admin) revoke(target string) int {
	a.t.Helper()
	var answer struct{ Revoked int }
	must(a.t, a.Call(http.MethodDelete, target, &answer))
	return answer.Revoked
}

// Block revokes a user's sessions and refuses their logins.
func (a *Admin) Block(query string) {
	a.t.Helper()
	must(a.t, a.Call(http.MethodPut, "/sessions/blocks?"+query, nil))
}

// Unblock lifts a block.
func (a *Admin) Unblock(query string) {
	a.t.Helper()
	must(a.t, a.Call(http.MethodDelete, "/sessions/blocks?"+query, nil))
}

// Health returns the store's health, also when it is down.
func (a *Admin) Health() (h Health) {
	a.t.Helper()
	err := a.Call(http.MethodGet, "/sessions/health", &h)
	if down, ok := errors.AsType[*APIError](err); ok && down.Status == http.StatusServiceUnavailable {
		err = json.Unmarshal([]byte(down.Body), &h)
	}
	must(a.t, err)
	return h
}

// adminClient keeps no connections, since each reload replaces the admin server.
var adminClient = &http.Client{Timeout: 2 * time.Minute, Transport: &http.Transport{DisableKeepAlives: true}}

func send(req *http.Request) (status int, body []byte, err error) {
	resp, err := adminClient.Do(req)
	if err != nil {
		return 0, nil, err
	}
	body, err = readBody(resp)
	return resp.StatusCode, body, err
}

func readBody(resp *http.Response) ([]byte, error) {
	defer func() { _ = resp.Body.Close() }()
	return io.ReadAll(resp.Body)
}
