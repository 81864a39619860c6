package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/doctor"
)

func consult(t *testing.T, want cli.ExitCode, args ...string) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	root := newRoot()
	root.SetOut(&stdout)
	root.SetErr(&stderr)
	require.Equal(t, want, cli.Run(t.Context(), root, append([]string{"doctor"}, args...)), "%s%s", &stdout, &stderr)
	return stdout.String()
}

func TestDoctorWithNoSuchDevice(t *testing.T) {
	assert.Contains(t, consult(t, cli.Failed, "no-such-card"), "problem: No RDMA device ")

	var report doctor.Report
	require.NoError(t, json.Unmarshal([]byte(consult(t, cli.Failed, "no-such-card", "--json")), &report))
	assert.False(t, report.Healthy())
}

func TestDoctorBetweenTwoEnds(t *testing.T) {
	var theirs bytes.Buffer
	announcement, stderr := io.Pipe()
	exited := make(chan cli.ExitCode, 1)
	go func() {
		root := newRoot()
		root.SetOut(&theirs)
		root.SetErr(stderr)
		exited <- cli.Run(t.Context(), root, []string{"doctor", "no-such-card", "--listen", "127.0.0.1:0"})
	}()
	line, err := bufio.NewReader(announcement).ReadString('\n')
	require.NoError(t, err)
	require.NoError(t, announcement.Close())
	port := strings.TrimSpace(line[strings.LastIndex(line, ":"):])

	ours := consult(t, cli.Failed, "no-such-card", "--connect", "127.0.0.1"+port)
	assert.Regexp(t, `shared memory +tcp .* ok\n`, ours)
	assert.Contains(t, ours, "problem: At the listener: No RDMA device ")
	assert.Equal(t, cli.Failed, testenv.Receive(t, exited))
	assert.Equal(t, ours, theirs.String())
}

func TestDoctorEitherListensOrDials(t *testing.T) {
	consult(t, cli.BadUsage, "--listen", "127.0.0.1:0", "--connect", "127.0.0.1:0")
}
