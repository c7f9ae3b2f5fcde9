package main

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/config"
	"github.com/tarn-store/tarn/internal/units"
)

func (a *app) keyCommand() *cobra.Command {
	return parent("key", "Manage accounts' access keys", a.keyCreateCommand(), a.keyListCommand(), a.keyRemoveCommand())
}

func (a *app) keyCreateCommand() *cobra.Command {
	var spec client.KeySpec
	var policyFile, secretFile string
	cmd := &cobra.Command{
		Use:   "create ACCOUNT",
		Short: "Make a key, and its account if that is new",
		Long: `Make a key, and its account if that is new. The secret is shown this once.

An account owns the buckets that it makes. A key may do all that its account
may, unless flags narrow it; it must then pass every limit given.`,
		Example: `  tarn key create alice
  tarn key create website --bucket photos --prefix public/ --read-only --expires 90d
  tarn key create legacy --access-key AKIAEXAMPLE --secret-key-file secret.txt`,
		Args: takes("ACCOUNT"),
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if (spec.AccessKey == "") != (spec.SecretKey == "" && secretFile == "") {
				return errors.New("to import a key, give both --access-key and --secret-key")
			}
			return refuseEmpty(cmd, "bucket", "prefix", "policy")
		},
		RunE: a.online(func(ctx context.Context, c *client.Client, args []string) (err error) {
			spec.Account = args[0]
			for i, bucket := range spec.Buckets {
				spec.Buckets[i] = bareBucket(bucket)
			}
			if policyFile != "" {
				if spec.Policy, err = config.ReadValue(policyFile); err != nil {
					return err
				}
			}
			if secretFile != "" {
				if spec.SecretKey, err = config.ReadValue(secretFile); err != nil {
					return err
				}
			}
			key, err := c.CreateKey(ctx, spec)
			if err != nil {
				return err
			}
			return a.print(key, func(p *printer) {
				p.line("# A key of the account %s, with %s.", key.AccountID, describeScope(key))
				p.line("export AWS_ACCESS_KEY_ID=%s", shellQuote(key.AccessKey))
				p.line("export AWS_SECRET_ACCESS_KEY=%s", shellQuote(key.SecretKey))
			})
		}),
	}
	f := cmd.Flags()
	f.StringVar(&spec.AccessKey, "access-key", "", "import this access `KEY` rather than generate one")
	f.StringVar(&spec.SecretKey, "secret-key", "", "the imported key's `SECRET`")
	f.StringVar(&secretFile, "secret-key-file", "", "read that secret from a `FILE`, to keep it out of the shell's history")
	f.StringSliceVar(&spec.Buckets, "bucket", nil, "give the key this `BUCKET`, whoever owns it, and no others (repeatable)")
	f.StringVar(&spec.Prefix, "prefix", "", "only objects whose names start with `PREFIX`")
	f.BoolVar(&spec.ReadOnly, "read-only", false, "only reading and listing")
	f.StringVar(&policyFile, "policy", "", "only what the identity policy in this JSON `FILE` allows")
	f.Var(units.DeadlineFlag(&spec.Expires, a.now), "expires", "stop working at this time, or after a duration such as 30d")
	cmd.MarkFlagsMutuallyExclusive("secret-key", "secret-key-file")
	return cmd
}

func (a *app) keyListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List keys, without their secrets",
		Args:    takes(),
		RunE: a.online(func(ctx context.Context, c *client.Client, _ []string) error {
			keys, err := c.Keys(ctx)
			if err != nil {
				return err
			}
			return a.print(keys, func(p *printer) {
				p.row("ACCESS KEY", "ACCOUNT", "CREATED", "LIMITS")
				for _, key := range keys {
					p.row(key.AccessKey, key.AccountID, key.Created, describeScope(key))
				}
			})
		}),
	}
}

func (a *app) keyRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "remove ACCESS_KEY",
		Aliases: []string{"rm"},
		Short:   "Remove a key; its account keeps what it owns",
		Long: `Remove a key. Its account keeps what it owns.

A key that a node's config file declares comes back when that node next starts,
so delete its entry too.`,
		Args: takes("ACCESS_KEY"),
		RunE: a.online(func(ctx context.Context, c *client.Client, args []string) error {
			if err := c.RemoveKey(ctx, args[0]); err != nil {
				return err
			}
			result := struct {
				Removed string `json:"removed"`
			}{args[0]}
			return a.print(result, func(p *printer) { p.line("Removed the key %s.", args[0]) })
		}),
	}
}

func describeScope(key client.Key) string {
	var limits []string
	add := func(applies bool, text string) {
		if applies {
			limits = append(limits, text)
		}
	}
	add(key.PeerSite != "", "replication from site "+key.PeerSite)
	add(len(key.Buckets) > 0, "buckets "+strings.Join(key.Buckets, ","))
	add(key.Prefix != "", "prefix "+strconv.Quote(key.Prefix))
	add(key.ReadOnly, "reads only")
	add(key.Policy != "", "a policy")
	add(!key.Expires.IsZero(), "expiry at "+formatTime(key.Expires))
	add(len(limits) == 0, "no limits")
	return strings.Join(limits, "; ")
}

// shellQuote makes text safe to paste into a shell.
func shellQuote(text string) string {
	const plain = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+-./:=@_"
	if text != "" && strings.Trim(text, plain) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
