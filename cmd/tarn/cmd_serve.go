package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/config"
	"github.com/tarn-store/tarn/internal/memory"
	"github.com/tarn-store/tarn/internal/node"
	"github.com/tarn-store/tarn/internal/version"
)

func (a *app) serveCommand() *cobra.Command {
	var check bool
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a node",
		Long: `Run a node, until SIGTERM or an interrupt.

Each flag is also a variable, as in TARN_KEEP_HISTORY, and a key in the config
file, which can declare buckets, keys, listeners and peers too.

The root key comes from TARN_ACCESS_KEY and TARN_SECRET_KEY, else from
MINIO_ROOT_USER and MINIO_ROOT_PASSWORD, each also as NAME_FILE. Without them,
the first start makes one and keeps it in the data directory.`,
		Example: `  tarn serve --bucket photos
  tarn serve --data /srv/tarn --listen :9000 --tls-cert cert.pem --tls-key key.pem
  tarn serve --data /srv/tarn --listen 10.0.0.2:9000 --join http://10.0.0.1:9000
  tarn serve --config tarn.toml --check`,
		Args: takes(),
	}
	cmd.Flags().SortFlags = false
	loader := config.NewLoader(cmd.Flags())
	cmd.Flags().BoolVar(&check, "check", false, "only read and check the settings")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		settings, warnings, err := loader.Load(a.env)
		if err != nil {
			return usageError{err}
		}
		if a.json {
			settings.LogFormat = config.LogJSON
		}
		log := settings.Logger(a.stderr)
		for _, warning := range warnings {
			log.Warn(warning)
		}
		cfg := node.Config{Config: settings, Logger: log}
		if err := node.CheckDeclared(cfg); err != nil {
			return usageError{err}
		}
		if check {
			return a.print(map[string]bool{"valid": true}, func(p *printer) { p.line("The settings are valid.") })
		}
		return a.serve(cmd.Context(), cfg)
	}
	return cmd
}

// spareThreads keep the cores busy. A goroutine that waits for the disk holds
// its place among GOMAXPROCS until the runtime notices, and one nearly always does.
const spareThreads = 2

func (a *app) serve(ctx context.Context, cfg node.Config) error {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(memory.Plan(cfg.Memory).Heap)
	}
	if os.Getenv("GOGC") == "" {
		go memory.Pace(ctx)
	}
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + spareThreads)
	}
	n, err := node.Start(ctx, cfg)
	if err != nil {
		if ctx.Err() != nil {
			return nil // It was asked to stop, and has.
		}
		return err
	}
	id := n.Identity()
	cfg.Logger.Info("serving", "url", n.URL(), "site", id.Site.Name, "site_id", id.Site.ID, "node", id.NodeName, "version", version.String())
	// A node must not stop for want of someone to read this.
	_ = a.greet(n, cfg.Config)

	select {
	case <-n.Failed():
		return errors.Join(n.Err(), closeFailed(n))
	case <-ctx.Done():
	}
	cfg.Logger.Info("stopping")
	return n.Close()
}

// closeFailed lets the process end, and be started again, even if a request is
// stuck for good on the disk that failed.
func closeFailed(n *node.Node) error {
	const patience = 30 * time.Second
	closed := make(chan error, 1)
	go func() { closed <- n.Close() }()
	select {
	case err := <-closed:
		return err
	case <-time.After(patience):
		return fmt.Errorf("requests were still stuck after %v", patience)
	}
}

// greet says how to reach the node. It shows a new root key only to a person:
// any other output ends up in a log.
func (a *app) greet(n *node.Node, settings config.Config) error {
	key, made := n.RootKey()
	greeting := struct {
		URL         string `json:"url"`
		AdminURL    string `json:"admin_url"`
		RootKeyFile string `json:"root_key_file,omitempty"`
	}{URL: n.URL(), AdminURL: n.AdminURL()}
	if settings.RootKey.IsZero() {
		greeting.RootKeyFile = filepath.Join(settings.Data, config.RootKeyFile)
	}
	return a.printItem(greeting, func(p *printer) {
		p.line("Tarn serves S3 at %s, and its console at %s/_tarn/console/", greeting.URL, greeting.AdminURL)
		if greeting.RootKeyFile != "" {
			p.line("The root key is in %s", greeting.RootKeyFile)
		}
		if !made || !isTerminal(a.stdout) {
			return
		}
		p.line("It is shown this once. Paste these lines into another shell:")
		p.line("")
		p.line("  export AWS_ACCESS_KEY_ID=%s", key.AccessKey)
		p.line("  export AWS_SECRET_ACCESS_KEY=%s", string(key.SecretKey))
		p.line("  export AWS_ENDPOINT_URL=%s AWS_REGION=%s", shellQuote(greeting.URL), settings.Region)
		if greeting.AdminURL != client.DefaultEndpoint {
			p.line("  export TARN_ENDPOINT=%s", shellQuote(greeting.AdminURL))
		}
		p.line("")
	})
}
