package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"

	"github.com/caddysessions/caddy-sessions/session"
)

// A refusal is an answer with a status of 400 or more.
type refusal struct {
	status int
	body   []byte
}

func (r refusal) Error() string {
	var answer struct{ Error string }
	if json.Unmarshal(r.body, &answer) == nil && answer.Error != "" {
		return answer.Error
	}
	return fmt.Sprintf("the admin API answered %d; check that the running Caddy was built with this plugin", r.status)
}

// Caddy's client gives a refusal only as the text of an error.
var refusalText = regexp.MustCompile(`(?s)^caddy responded with error: HTTP (\d+): (.*)`)

// call sends a request for a path under /sessions, and decodes its answer.
func (c *invocation) call(method, path string, query url.Values, answer any) error {
	target := url.URL{Path: "/sessions" + path, RawQuery: query.Encode()}
	// Each call has its own transport, which would keep its connection open.
	resp, err := caddycmd.AdminAPIRequest(c.address, method, target.String(), http.Header{"Connection": {"close"}}, nil)
	if err != nil {
		if match := refusalText.FindStringSubmatch(err.Error()); match != nil {
			status, _ := strconv.Atoi(match[1])
			return refusal{status, []byte(match[2])}
		}
		return fmt.Errorf("no answer from Caddy at %s; start it, or give --address or --config (%w)", c.address, err)
	}
	return errors.Join(json.NewDecoder(resp.Body).Decode(answer), resp.Body.Close())
}

// callSession is call for the session that the argument names.
func (c *invocation) callSession(method string, answer any) error {
	id, err := session.ParseID(c.args[0])
	if err != nil {
		c.exit = exitNotFound
		return fmt.Errorf("%w, as `caddy sessions list` shows it; for a user's name, write --user", err)
	}
	err = c.call(method, "/"+id.String(), nil, answer)
	if err != nil && err.Error() == session.ErrNotFound.Error() {
		c.exit = exitNotFound
	}
	return err
}

// fetchHealth also returns the health of a store that is down.
func (c *invocation) fetchHealth() (h session.Health, err error) {
	err = c.call(http.MethodGet, "/health", nil, &h)
	if r, ok := errors.AsType[refusal](err); ok && json.Unmarshal(r.body, &h) == nil && h.Status == session.Down {
		return h, nil
	}
	return h, err
}
