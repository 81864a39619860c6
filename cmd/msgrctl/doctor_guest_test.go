package main

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/softroce"
)

func TestGuestDoctor(t *testing.T) {
	first, second := softroce.Devices(t)
	text := consult(t, cli.OK)
	t.Log(text)
	for _, line := range []string{
		`port 1: RoCE, active, MTU 4096 of 4096`, `GID 1 +192\.0\.2\.1 +RoCE v2 +path0`, `completion vectors: \d`,
		`rxe0 port 1 +tcp set-up +192\.0\.2\.1 +ok`, `rxe1 port 1 +cm set-up +198\.51\.100\.1 +ok`, `shm .* ok`, `Nothing is wrong`,
	} {
		assert.Regexp(t, line, text)
	}

	second.Down(t)
	assert.Contains(t, consult(t, cli.Failed, second.Name), "problem: rxe1 port 1 is down.")

	output, err := exec.Command(softroce.Unprivileged(t, "msgrctl", 64<<10), "doctor", first.Name).CombinedOutput()
	t.Logf("%s", output)
	assert.Error(t, err)
	assert.Contains(t, string(output), "problem: The memlock limit is 64 KiB")
	assert.Contains(t, string(output), "problem: rxe0 port 1 carries no data")

	output, err = exec.Command(softroce.Unprivileged(t, "msgrctl", 8<<20), "doctor", first.Name).CombinedOutput()
	assert.NoError(t, err, "%s", output)
	assert.Contains(t, string(output), "advice: The memlock limit is 8 MiB")
}

func TestGuestDoctorOnIWARP(t *testing.T) {
	device := softroce.IWARP(t)
	text := consult(t, cli.OK, device.Name)
	for _, line := range []string{`driver siw`, `port 1: iWARP, active`, `siw0 port 1 +cm set-up +198\.18\.0\.1 +ok`} {
		assert.Regexp(t, line, text)
	}
}

func TestGuestDoctorInAContainer(t *testing.T) {
	device, _ := softroce.Devices(t)
	inside := func(command ...string) string {
		output, err := exec.Command(command[0], append(command[1:], "msgrctl", "doctor", device.Name)...).CombinedOutput()
		assert.Error(t, err, "%s", output)
		return string(output)
	}

	text := inside("unshare", "--net")
	assert.Contains(t, text, "problem: rxe0 port 1 has addresses only in another network namespace.")
	assert.NotContains(t, text, "firewall")

	text = inside("prlimit", "--memlock=65536", "unshare", "--user", "--map-root-user")
	assert.Contains(t, text, "problem: The memlock limit is 64 KiB")
	assert.Contains(t, text, "rootless container")
}
