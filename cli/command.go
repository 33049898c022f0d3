// Package cli is `caddy sessions`, a client of the admin API.
package cli

import (
	"errors"
	"net/url"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"
)

// Command is `caddy sessions`, to be registered with Caddy.
var Command = caddycmd.Command{
	Name:  "sessions",
	Short: "Lists, revokes and blocks the sessions of a running Caddy",
	Long: `Lists, revokes and blocks sessions through the admin API of a running Caddy.
With Redis, any one node acts for all of them.

Exit status: 0 done, 1 failed, 2 no session has that id, 3 health is degraded,
4 health is down.`,
	CobraFunc: addCommands,
}

// The exit statuses, apart from cobra's 1 for any error.
const (
	exitNotFound = 2
	exitDegraded = 3
	exitDown     = 4
)

func addCommands(root *cobra.Command) {
	root.Example = `  caddy sessions list --user alice
  caddy sessions revoke --user alice
  caddy sessions block --user alice --for 24h
  caddy sessions health`
	// Without these, cobra answers a misspelt command with help and success.
	root.Args, root.RunE = cobra.NoArgs, func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	flags := root.PersistentFlags()
	flags.String("address", "", "Address of the admin API, if it is not the default")
	flags.StringP("config", "c", "", "Config file from which to read the admin API's address")
	flags.StringP("adapter", "a", "", "Name of the config adapter to apply")
	flags.Bool("json", false, "Print the admin API's JSON")

	add := func(use, short string, args cobra.PositionalArgs, action func(*invocation) error) *cobra.Command {
		cmd := &cobra.Command{Use: use, Short: short, Args: args, RunE: runE(action)}
		root.AddCommand(cmd)
		return cmd
	}
	const aUser = "The user's name, in any letter case"
	narrow := func(cmd *cobra.Command) *cobra.Command {
		cmd.Flags().StringP("user", "u", "", aUser)
		cmd.Flags().StringP("tenant", "t", "", "The tenant, which is the site's host by default")
		return cmd
	}

	flags = narrow(add("list", "Lists sessions", cobra.NoArgs, list)).Flags()
	flags.Uint("limit", 0, "Stop after this many sessions")

	add("show <id>", "Shows one session", cobra.ExactArgs(1), show)

	flags = narrow(add("revoke [<id>]", "Ends sessions on every node", cobra.MaximumNArgs(1), revoke)).Flags()
	flags.String("except", "", "Spare the session with this id")
	flags.Bool("anonymous", false, "Revoke the sessions that have no user")
	flags.Bool("all", false, "Revoke every session")
	flags.BoolP("yes", "y", false, "Do not ask before --all")

	flags = add("block [<user>]", "Ends a user's sessions in every tenant, and refuses new ones", cobra.MaximumNArgs(1), block).Flags()
	flags.StringP("user", "u", "", aUser)
	flags.String("for", "", "How long, such as 30m, 24h or 7d (default: until unblocked)")

	add("unblock [<user>]", "Lets a blocked user log in again", cobra.MaximumNArgs(1), unblock).Flags().StringP("user", "u", "", aUser)
	add("blocks", "Lists blocked users", cobra.NoArgs, blocks)
	add("health", "Examines the store, and says what to do about its faults", cobra.NoArgs, health)
}

// An invocation is one run of a command.
type invocation struct {
	*cobra.Command
	args    []string
	address string
	// exit is the status to end with, if it is neither 0 nor 1.
	exit int
}

func runE(action func(*invocation) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) (err error) {
		c := &invocation{Command: cmd, args: args}
		if c.address, err = caddycmd.DetermineAdminAPIAddress(c.text("address"), nil, c.text("config"), c.text("adapter")); err != nil {
			return err
		}
		if err = action(c); err != nil {
			err = errors.New(printable(err.Error()))
		}
		if c.exit == 0 {
			return err
		}
		if cmd.SilenceErrors = true; err != nil {
			cmd.PrintErrln(cmd.ErrPrefix(), err)
		}
		// Only this wrapper can make the error from which Caddy takes a status.
		return caddycmd.WrapCommandFuncForCobra(func(caddycmd.Flags) (int, error) { return c.exit, nil })(cmd, args)
	}
}

func (c *invocation) text(flag string) string { return c.Flag(flag).Value.String() }

func (c *invocation) is(flag string) bool { return c.text(flag) == "true" }

// query has those of the flags that were given. Empty ones are included, for
// the API to refuse: `--user "$unset"` must not widen a revocation.
func (c *invocation) query(flags ...string) url.Values {
	query := make(url.Values)
	for _, flag := range flags {
		if c.Flag(flag).Changed {
			query.Set(flag, c.text(flag))
		}
	}
	return query
}
