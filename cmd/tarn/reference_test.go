package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var update = flag.Bool("update", false, "rewrite docs/commands.md from the commands' help")

func TestTheCommandReferenceIsCurrent(t *testing.T) {
	const page = "../../docs/commands.md"
	root := (&app{now: time.Now}).rootCommand()
	root.InitDefaultCompletionCmd()

	var b strings.Builder
	fmt.Fprintf(&b, "# Commands\n\n<!-- Written by: go test ./cmd/tarn -run Reference -update -->\n\n%s\n\n", prose(root.Long))
	b.WriteString("| Command | Does |\n|---|---|\n")
	for _, cmd := range root.Commands() {
		fmt.Fprintf(&b, "| [`%s`](#%s) | %s |\n", cmd.Name(), anchor(title(cmd)), cmd.Short)
	}
	b.WriteString("\nEvery command takes:\n")
	writeFlags(&b, root.PersistentFlags())
	for _, cmd := range root.Commands() {
		writeCommand(&b, cmd, "##")
	}

	if *update {
		if err := os.WriteFile(page, []byte(b.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	have, err := os.ReadFile(page)
	if diff := cmp.Diff(string(have), b.String()); err != nil || diff != "" {
		t.Errorf("run: go test ./cmd/tarn -run Reference -update\n%v\n%s", err, diff)
	}
}

func title(cmd *cobra.Command) string { return strings.TrimSuffix(cmd.UseLine(), " [flags]") }

// anchor is the fragment that links to a Markdown heading.
func anchor(heading string) string {
	return strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
}

func writeCommand(b *strings.Builder, cmd *cobra.Command, heading string) {
	fmt.Fprintf(b, "\n%s %s\n\n", heading, title(cmd))
	if cmd.Name() == "completion" {
		b.WriteString("Print a completion script for `bash`, `zsh`, `fish` or `powershell`.\n\n```sh\nsource <(tarn completion bash)\n```\n")
		return
	}
	if cmd.Long != "" {
		fmt.Fprintln(b, prose(cmd.Long))
	} else {
		fmt.Fprintln(b, cmd.Short+".")
	}
	if cmd.Example != "" {
		fmt.Fprintf(b, "\n```sh%s\n```\n", strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n"))
	}
	if flags := cmd.LocalFlags(); flags.HasAvailableFlags() {
		writeFlags(b, flags)
	}
	for _, child := range cmd.Commands() {
		if !child.Hidden {
			writeCommand(b, child, "###")
		}
	}
}

func writeFlags(b *strings.Builder, flags *pflag.FlagSet) {
	cell := strings.NewReplacer("|", `\|`, "\n", " ").Replace
	b.WriteString("\n| Flag | Default | Meaning |\n|---|---|---|\n")
	flags.VisitAll(func(f *pflag.Flag) {
		placeholder, usage := pflag.UnquoteUsage(f)
		fallback := "`" + f.DefValue + "`"
		switch f.DefValue {
		case "", "false", "0", "0s", "[]":
			fallback = ""
		}
		if !f.Hidden {
			fmt.Fprintf(b, "| `%s` | %s | %s |\n", cell(strings.TrimSpace("--"+f.Name+" "+placeholder)), fallback, cell(usage))
		}
	})
}

// prose makes help safe for Markdown: what it lays out by indenting becomes a code block.
func prose(help string) string {
	paragraphs := strings.Split(strings.TrimSpace(help), "\n\n")
	for i, text := range paragraphs {
		if strings.Contains("\n"+text, "\n  ") {
			paragraphs[i] = "```text\n" + text + "\n```"
		} else {
			paragraphs[i] = strings.NewReplacer("*", `\*`, "<", `\<`).Replace(text)
		}
	}
	return strings.Join(paragraphs, "\n\n")
}
