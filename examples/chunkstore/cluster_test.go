package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
)

// asCommand, in the environment, makes the test's binary the chunkstore command.
const asCommand = "CHUNKSTORE_TEST_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
		return
	}
	m.Run()
}

// daemons is how many members a cluster has. There is a certificate and an address for one more.
const daemons = 6

func nameOf(n int) string { return fmt.Sprint("osd.", n) }

// A cluster's daemons are each a process.
type cluster struct {
	t         *testing.T
	options   options
	addrs     []string
	processes [daemons + 1]*process
}

type process struct {
	cmd     *exec.Cmd
	logPath string
}

func (p *process) log() string {
	text, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// onEachStack runs a test with a new cluster for each stack. On loopback, RDMA is shared memory.
func onEachStack(t *testing.T, test func(*testing.T, *cluster)) {
	for _, stack := range []string{"multipath", "tcp", "rdma"} {
		t.Run(stack, func(t *testing.T) {
			t.Parallel()
			test(t, startCluster(t, options{stack: stack}))
		})
	}
}

func startCluster(t *testing.T, o options) *cluster {
	o.dir = t.TempDir()
	c, authority := &cluster{t: t, options: o}, authtest.NewAuthority(t)
	saveCertificate(t, filepath.Join(o.dir, "ca"), authority.Root)
	saveCertificate(t, filepath.Join(o.dir, "client"), authority.Issue("client"))
	// A daemon must find its address free when it restarts. So each has a loopback address of
	// its own, and a port below those that the kernel hands out.
	subnet := rand.Uint32()
	for n := range c.processes {
		host := net.IPv4(127, byte(subnet>>8)|1, byte(subnet), byte(n+1))
		c.addrs = append(c.addrs, host.String()+":7201")
		saveCertificate(t, c.dir(n), authority.Issue(nameOf(n), func(c *x509.Certificate) { c.IPAddresses = []net.IP{host} }))
	}
	c.setMembers(0, daemons)
	for n := range daemons {
		c.start(n)
	}
	for n := range daemons {
		c.awaitLog(n, "serving")
	}
	return c
}

// setMembers writes the file, with the daemons in a range.
func (c *cluster) setMembers(from, to int) {
	c.options.members = map[string]peers.Peer{}
	for n := from; n < to; n++ {
		c.options.members[nameOf(n)] = peers.Peer{Addr: c.addrs[n], Identity: nameOf(n)}
	}
	text, err := json.Marshal(c.options.members)
	require.NoError(c.t, err)
	require.NoError(c.t, os.WriteFile(c.options.membersFile(), text, 0o600))
}

func saveCertificate(t *testing.T, path string, cert tls.Certificate) {
	key, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path+".key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	require.NoError(t, os.WriteFile(path+".pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Leaf.Raw}), 0o600))
}

// command returns a run of chunkstore, which is killed when the test ends.
func (c *cluster) command(args ...string) *exec.Cmd {
	o := c.options
	cmd := exec.CommandContext(c.t.Context(), os.Args[0], "-stack", o.stack, "-dir", o.dir, fmt.Sprint("-crc=", o.crc),
		"-timeout", testenv.Patience.String())
	cmd.Args, cmd.Env = append(cmd.Args, args...), append(os.Environ(), asCommand+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

func (c *cluster) start(n int) {
	logFile, err := os.CreateTemp(c.options.dir, "log")
	require.NoError(c.t, err)
	defer logFile.Close()
	p := &process{cmd: c.command("daemon", nameOf(n)), logPath: logFile.Name()}
	p.cmd.Stderr = logFile
	require.NoError(c.t, p.cmd.Start())
	c.processes[n] = p
	c.t.Cleanup(func() {
		_ = p.cmd.Wait() // It has been stopped, or else the test's context has killed it.
		assert.NotContains(c.t, p.log(), "DATA RACE")
		if c.t.Failed() {
			c.t.Logf("process %d:\n%s", p.cmd.Process.Pid, p.log())
		}
	})
}

func (c *cluster) awaitLog(n int, text string) {
	c.t.Helper()
	logged := func() bool { return strings.Contains(c.processes[n].log(), text) }
	require.Eventually(c.t, logged, testenv.Patience, 10*time.Millisecond, "daemon %d never said %q", n, text)
}

func (c *cluster) signal(n int, signal syscall.Signal) {
	require.NoError(c.t, c.processes[n].cmd.Process.Signal(signal))
}

// drain requires a daemon to stop in good order.
func (c *cluster) drain(n int) {
	c.t.Helper()
	c.signal(n, syscall.SIGTERM)
	require.NoError(c.t, c.processes[n].cmd.Wait(), "daemon %d", n)
}

func (c *cluster) dir(n int) string { return filepath.Join(c.options.dir, nameOf(n)) }

func (c *cluster) file(name string, id chunkID) string {
	return filepath.Join(c.options.dir, name, "chunks", string(id))
}

// copies counts those of the daemons whose disk has a chunk, whole.
func (c *cluster) copies(id chunkID, names []string) (count int) {
	for _, name := range names {
		if data, err := os.ReadFile(c.file(name, id)); err == nil && idOf(data) == id {
			count++
		}
	}
	return count
}

func (c *cluster) client(config msgr.Config) client {
	client, err := c.options.start("client", config, peers.Config{})
	require.NoError(c.t, err)
	c.t.Cleanup(func() { assert.NoError(c.t, client.Messenger().Close()) })
	return client
}

// patient returns a context for something that must succeed.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	t.Cleanup(cancel)
	return ctx
}
