package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn-store/tarn/internal/demo"
)

func (a *app) demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "See two sites survive a kill and undo a wrecked bucket",
		Long: `Run two sites and a webhook on loopback. The demo writes, kills a site, shows it
catch up, wrecks a bucket and rewinds it, and checks each claim that it makes.
It then leaves the console open until it is interrupted.

Its data is in a temporary directory, which it removes. It touches no other site.`,
		Example: "  tarn demo",
		Args:    takes(),
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.demo(cmd.Context()) },
	}
}

func (a *app) demo(ctx context.Context) (err error) {
	// It also cleans up if its terminal or its pipe is closed.
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP)
	defer stop()
	signal.Ignore(syscall.SIGPIPE)
	ctx, fail := context.WithCancel(ctx)
	defer fail()

	chapters := 0
	cfg := demo.Config{Now: a.now, Say: func(line demo.Line) {
		err := a.printItem(line, func(p *printer) {
			if line.Kind == demo.Checked {
				p.line("   ✓ %s", line.Text)
				return
			}
			chapters++
			p.line("")
			p.line("%d. %s", chapters, line.Text)
		})
		if err != nil {
			fail()
		}
	}}
	if isTerminal(a.stdout) {
		cfg.Pause = 1500 * time.Millisecond
	}
	if cfg.Program, err = os.Executable(); err != nil {
		return err
	}
	d, err := demo.New(cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.Close()) }()
	sites, err := d.Tell(ctx)
	if err == nil {
		err = a.printItem(sites, func(p *printer) { invite(p, sites) })
	}
	if err == nil {
		d.Linger(ctx)
	}
	return err
}

func invite(p *printer, sites demo.Invitation) {
	p.line("")
	p.line("The sites are yours now. A reading goes into the bucket sensors each second.")
	p.line("")
	p.row("  Console of east", sites.EastConsole)
	p.row("  Console of west", sites.WestConsole)
	p.row("  Access key", sites.AccessKey)
	p.row("  Secret key", sites.SecretKey)
	p.line("")
	p.line("For tarn and S3 clients in another shell:")
	p.line("")
	p.line("  export AWS_ACCESS_KEY_ID=%s AWS_SECRET_ACCESS_KEY=%s", sites.AccessKey, sites.SecretKey)
	p.line("  export AWS_ENDPOINT_URL=%[1]s TARN_ENDPOINT=%[1]s AWS_REGION=us-east-1", sites.EastURL)
	p.line("")
	p.line("Press Ctrl-C to stop them and remove their data.")
}
