package cli

import (
	"bufio"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/caddysessions/caddy-sessions/session"
)

type revoked struct {
	Revoked int64 `json:"revoked"`
}

func revoke(c *invocation) (err error) {
	var answer revoked
	query := c.query("user", "tenant", "except", "anonymous", "all")
	switch {
	case (len(c.args) == 0) == (len(query) == 0):
		return errors.New("say what to revoke: either an id, or --user, --tenant, --anonymous or --all")
	case len(c.args) > 0:
		err = c.callSession(http.MethodDelete, &answer)
	case query.Has("user"):
		err = c.call(http.MethodDelete, "", query, &answer)
	default:
		err = c.revokeMany(query, &answer)
	}
	if err != nil {
		return err
	}
	return c.print(answer, func(p *printer) { p.line("Revoked " + sessions(answer.Revoked) + ".") })
}

// revokeMany shows progress by the store's count, since the API answers only at the end.
func (c *invocation) revokeMany(query url.Values, answer *revoked) error {
	before, err := c.fetchHealth()
	if err != nil {
		return err
	}
	if c.is("all") && !c.is("yes") && !c.confirm("Log everyone out, in every tenant ("+sessions(before.Sessions)+")?") {
		return errors.New("nothing was revoked; answer yes, or give --yes")
	}
	done := make(chan struct{})
	var progress sync.WaitGroup
	progress.Go(func() {
		for left, wait := before.Sessions, time.Second/2; ; wait = time.Second {
			select {
			case <-done:
				return
			case <-time.After(wait):
			}
			if h, err := c.fetchHealth(); err == nil && h.Status != session.Down && h.Sessions < left {
				left = h.Sessions
				c.PrintErrf("Revoking: about %s so far\n", sessions(before.Sessions-left))
			}
		}
	})
	defer progress.Wait()
	defer close(done)
	return c.call(http.MethodDelete, "", query, answer)
}

func (c *invocation) confirm(question string) bool {
	c.PrintErr(question + " [y/N] ")
	line, err := bufio.NewReader(c.InOrStdin()).ReadString('\n')
	if err != nil {
		c.PrintErrln()
	}
	line = strings.ToLower(strings.TrimSpace(line))
	return line == "y" || line == "yes"
}

// callBlocks calls for the user, who is the argument or --user, and returns the name.
func (c *invocation) callBlocks(method string, query url.Values, answer any) (string, error) {
	if (len(c.args) == 0) == !query.Has("user") {
		return "", errors.New("name one user, with --user")
	}
	if len(c.args) > 0 {
		query.Set("user", c.args[0])
	}
	return query.Get("user"), c.call(method, "/blocks", query, answer)
}

func block(c *invocation) error {
	var answer revoked
	user, err := c.callBlocks(http.MethodPut, c.query("user", "for"), &answer)
	if err != nil {
		return err
	}
	return c.print(answer, func(p *printer) {
		term := "until unblocked"
		if c.text("for") != "" {
			term = "for " + c.text("for")
		}
		p.line("Blocked " + user + " " + term + ", and revoked " + sessions(answer.Revoked) + ".")
	})
}

func unblock(c *invocation) error {
	var answer struct {
		Unblocked bool `json:"unblocked"`
	}
	user, err := c.callBlocks(http.MethodDelete, c.query("user"), &answer)
	if err != nil {
		return err
	}
	return c.print(answer, func(p *printer) {
		if answer.Unblocked {
			p.line("Unblocked " + user + ".")
		} else {
			p.line(user + " was not blocked.")
		}
	})
}
