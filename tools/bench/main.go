// Command bench measures Tarn beside MinIO, SeaweedFS and Garage, and prints
// ratios. It builds Tarn from this checkout and finds the others on PATH.
//
// Times vary too much between sittings to compare, so the contenders take turns,
// each run starts on an empty directory, and a figure is the median of its
// rounds. All traffic is on loopback. See docs/performance.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// bench is what the flags say, and the programs built for the run.
type bench struct {
	ctx     context.Context
	scratch string
	phase   time.Duration
	tarn    string
	s3load  string
}

func main() {
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() (err error) {
	var b bench
	rounds := flag.Int("rounds", 3, "runs of each contender")
	only := flag.String("only", "", "works to run, separated by commas: "+strings.Join(workNames(), ", "))
	who := flag.String("who", "", "contenders to run, separated by commas")
	long := flag.String("long", "", "run one of Tarn's long measurements instead: sustain, overwrite, scale, large or backlog")
	chart := flag.String("chart", "", "draw the ratios into this SVG file")
	dir := flag.String("dir", os.TempDir(), "a directory on the disk to measure")
	flag.DurationVar(&b.phase, "d", 5*time.Second, "length of a phase")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if b.scratch, err = os.MkdirTemp(*dir, "tarn-bench"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.scratch)) }()
	b.ctx, b.tarn, b.s3load = ctx, filepath.Join(b.scratch, "tarn"), filepath.Join(b.scratch, "s3load")
	build := exec.CommandContext(ctx, "go", "build", "-o", b.scratch, "github.com/tarn-store/tarn/cmd/tarn", "github.com/tarn-store/tarn/tools/s3load")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building: %w\n%s", err, out)
	}
	if *long != "" {
		return b.long(*long)
	}
	chosen := func(list, name string) bool { return list == "" || slices.Contains(strings.Split(list, ","), name) }
	all := figures{}
	for round := range *rounds {
		for _, w := range works() {
			for _, c := range w.contenders {
				if !chosen(*only, w.name) || !chosen(*who, c) {
					continue
				}
				got, err := b.measure(w, c)
				if ctx.Err() != nil {
					return ctx.Err()
				} else if err != nil {
					log.Printf("round %d, %s, %s: %v", round+1, w.name, c, err)
					continue
				}
				log.Printf("round %d, %s, %s: %v", round+1, w.name, c, got)
				all.add(w.name, c, got)
			}
		}
	}
	rows := all.rows()
	printTable(rows)
	if *chart == "" {
		return nil
	}
	return os.WriteFile(*chart, drawChart(rows), 0o644)
}
