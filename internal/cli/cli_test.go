package cli_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/cli"
)

func TestExitCodes(t *testing.T) {
	for _, c := range []struct {
		args   string
		code   cli.ExitCode
		output string
	}{
		{"", cli.OK, "Usage:"},
		{"--version", cli.OK, "tool version " + cli.Version()},
		{"completion bash", cli.OK, "bash completion"},
		{"group work", cli.OK, ""},
		{"group fail", cli.Failed, `tool: it broke\x1b[2J`},
		{"group misuse", cli.BadUsage, "Run 'tool group misuse --help'"},
		{"group work extra", cli.BadUsage, "extra"},
		{"group work --bogus", cli.BadUsage, "--bogus"},
		{"group bogus", cli.BadUsage, "bogus"},
		{"completion bogus", cli.BadUsage, "bogus"},
		{"bogus", cli.BadUsage, "bogus"},
	} {
		root, group := &cobra.Command{Use: "tool"}, &cobra.Command{Use: "group"}
		root.AddCommand(group)
		for name, err := range map[string]error{"work": nil, "fail": errors.New("it broke\x1b[2J"), "misuse": cli.Usagef("no")} {
			group.AddCommand(&cobra.Command{Use: name, Args: cobra.NoArgs, RunE: func(*cobra.Command, []string) error { return err }})
		}
		var output strings.Builder
		root.SetOut(&output)
		root.SetErr(&output)
		assert.Equal(t, c.code, cli.Run(t.Context(), root, strings.Fields(c.args)), c.args)
		assert.Contains(t, output.String(), c.output, c.args)
	}
}

func TestTableKeepsTextAsText(t *testing.T) {
	var output strings.Builder
	table := cli.NewTable(&output, "NAME", "CAUSE")
	table.Row("osd.µ", "a\tb\nc\x1b\xff\u202e")
	table.Row(7, "")
	require.NoError(t, table.Flush())
	assert.Equal(t, "NAME   CAUSE\n"+`osd.µ  a\tb\nc\x1b\xff\u202e`+"\n7      -\n", output.String())
}
