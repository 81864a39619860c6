//go:build linux && cgo

package ibverbs_test

import (
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/drivers"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/ibverbs"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/ibverbs/mock"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

func TestLibraryThatIsTooOld(t *testing.T) {
	if !testenv.InChild() {
		dir := t.TempDir()
		output, err := exec.Command("cc", "-shared", "-o", filepath.Join(dir, "libibverbs.so.1"), "-x", "c", os.DevNull).CombinedOutput()
		require.NoError(t, err, "%s", output)
		testenv.PassInChild(t, "LD_LIBRARY_PATH="+dir)
		return
	}
	_, err := ibverbs.Load()
	assert.ErrorIs(t, err, verbs.ErrNoDevice)
	assert.ErrorContains(t, err, "undefined symbol: ibv_get_device_list); install rdma-core 32 or later")
}

// TestProviderOnMock is one test so that the mock is compiled once.
func TestProviderOnMock(t *testing.T) {
	if !mock.Loaded(t) {
		return
	}
	testenv.NoLeaks(t)
	for name, test := range map[string]func(*testing.T, drivers.Profile){
		"limits":            testLimits,
		"a full send queue": testFullSendQueue,
		"READ":              testRead,
		"windows":           testWindowsOrNone,
		"shared receives":   testSharedReceives,
		"the clock":         testClock,
		"rdma_cm":           testCM,
		"a wildcard":        testWildcard,
		"a failover":        testFailover,
		"removal":           testRemoval,
	} {
		t.Run(name, func(t *testing.T) { mock.EachDriver(t, test) })
	}
	for name, test := range map[string]func(*testing.T){
		"a survey is kept":                   testSurveyIsKept,
		"a partition":                        testPartition,
		"a path that the port cannot take":   testBadPath,
		"GIDs of other namespaces":           testForeignGIDs,
		"no descriptors left":                testNoDescriptors,
		"EFA":                                testUnreliable,
		"no extensions":                      testNoExtensions,
		"relaxed ordering":                   testRelaxedOrdering,
		"an agreed MTU":                      testAgreedMTU,
		"dropped root":                       testDroppedRoot,
		"a silent peer holds up no other id": testSilentPeer,
		"requests that nobody took":          testUntakenRequests,
	} {
		t.Run(name, test)
	}
}

func testNoDescriptors(t *testing.T) {
	mock.Play(t, drivers.Named("mlx5-roce"), mock.Host{})
	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	_, err := ibverbs.Survey()
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
	assert.ErrorIs(t, err, syscall.EMFILE)
	assert.NotContains(t, err.Error(), "driver")
}

func mockRig(t *testing.T) *rig {
	return newRig(t, verbs.Selector{Device: "mock0", Local: mock.First, CM: true}, verbs.CQConfig{Depth: 4 * depth, Timestamps: true})
}

// pairOn connects two queue pairs in the way that suits the fabric. The first is the
// dialler's.
func pairOn(r *rig, p drivers.Profile) (a, b verbs.QP) {
	if p.Fabric != drivers.IWARP {
		return r.pair(nil)
	}
	c := listenAt(r, mock.First).connect()
	return c.a, c.b
}

func testLimits(t *testing.T, p drivers.Profile) {
	r, iwarp := mockRig(t), p.Fabric == drivers.IWARP
	assert.Equal(t, verbs.Limits{
		MaxSegments: p.MaxSegments, MaxDepth: p.MaxDepth, MaxCQDepth: p.MaxCQDepth, MaxSRQDepth: p.MaxSRQDepth,
		MaxReads: min(p.MaxReadsIn, p.MaxReadsOut), Vectors: 2, PinsMemory: true, SlowControl: true,
		Windows: p.Windows, DoubtfulWindows: p.Driver != "mlx5_core",
		NoDrainEvent: p.Drained != drivers.DrainedAlways, ExposedSinks: iwarp, EarlySendCompletion: iwarp,
	}, r.device.Limits())
	assert.Equal(t, p.Fabric == drivers.InfiniBand, r.port.LID != 0, "only InfiniBand has LIDs")

	const wish = 512
	qp, err := r.cq.CreateQP(verbs.QPConfig{Port: r.port, SendDepth: 1, ReceiveDepth: 1, Segments: p.MaxSegments, Inline: wish})
	r.closeLater(qp, err)
	assert.InEpsilon(t, min(wish, p.MaxInline), qp.MaxInline(), 0.1)

	_, err = r.cq.CreateQP(verbs.QPConfig{Port: r.port, SendDepth: p.MaxDepth + 1, ReceiveDepth: 1, Segments: 1})
	assert.ErrorContains(t, err, "ibv_create_qp", "a queue is never shorter than was asked for")
}

func testFullSendQueue(t *testing.T, p drivers.Profile) {
	r := mockRig(t)
	a, b := pairOn(r, p)
	r.receive(b, depth)
	posted, err := a.PostSends(make([]verbs.Send, 2*depth))
	assert.ErrorIs(t, err, syscall.ENOMEM)
	assert.InDelta(t, depth, posted, 1) // rdma_cm's pair has sent one already.
}

func testRead(t *testing.T, p drivers.Profile) {
	r := mockRig(t)
	reader, owner := pairOn(r, p)
	source := mapped(t)
	exposure, err := owner.Expose(verbs.Memory{Bytes: source[:copy(source, "exposed")]})
	require.NoError(t, err)
	text, status := r.read(reader, exposure.Remote, 7)
	assert.Equal(t, verbs.Success, status)
	assert.Equal(t, "exposed", text)

	require.NoError(t, owner.Revoke(exposure))
	_, status = r.read(reader, exposure.Remote, 7)
	assert.Equal(t, verbs.RemoteAccessError, status)
	assert.Equal(t, owner.Endpoint().QP, r.awaitEvent(verbs.QPFailed).QP)
}

func testWindowsOrNone(t *testing.T, p drivers.Profile) {
	if p.Windows {
		testWindows(t, mockRig)
		return
	}
	_, err := mockRig(t).newQP(verbs.QPConfig{}).NewWindow()
	assert.ErrorIs(t, err, verbs.ErrUnsupported)
}

func testSharedReceives(t *testing.T, p drivers.Profile) {
	r := mockRig(t)
	srq, err := r.cq.CreateSRQ(16)
	if p.NoSRQInLibrary {
		assert.ErrorIs(t, err, verbs.ErrUnsupported)
		return
	}
	r.closeLater(srq, err)
	qp := r.newQP(verbs.QPConfig{SRQ: srq})
	require.NoError(t, qp.Fail())
	if !r.device.Limits().NoDrainEvent {
		assert.Equal(t, qp.Endpoint().QP, r.awaitEvent(verbs.QPDrained).QP)
	}
}

func testClock(t *testing.T, p drivers.Profile) {
	r := mockRig(t)
	now, timed := r.device.Clock()
	require.Equal(t, p.Clock, timed)
	a, b := pairOn(r, p)
	r.receive(b, 1)
	r.send(a, verbs.Send{ID: 3, Signalled: true})
	want := verbs.Completion{ID: 3, QP: a.Endpoint().QP, Op: verbs.OpSend}
	if timed {
		assert.Equal(t, 24*time.Hour, now)
		want.DeviceTime = 3 * time.Microsecond
	}
	assert.Equal(t, want, r.complete(2)[1])
}

func testCM(t *testing.T, _ drivers.Profile) {
	r := listenAt(mockRig(t), mock.First)
	c := r.connect()
	assert.Equal(t, verbs.Port{Device: "mock0", Number: 1, MTU: 4096}, c.server.Port())
	c.client.Close()
	assert.Same(t, c.server, r.expect(verbs.CMDisconnected).ID)
	testCMRejects(r)
}

func testWildcard(t *testing.T, _ drivers.Profile) {
	r := listenAt(mockRig(t), mock.First)
	r.listenEverywhere()
	for _, host := range []netip.Addr{mock.First, netip.IPv6Loopback()} {
		r.addr = netip.AddrPortFrom(host, r.addr.Port())
		r.connect()
	}

	_, err := r.channel.Listen(netip.AddrPortFrom(netip.IPv4Unspecified(), r.addr.Port()), 0)
	assert.ErrorIs(t, err, syscall.EADDRINUSE)
	r.listener.Close()
	other, err := r.channel.Listen(netip.AddrPortFrom(netip.IPv4Unspecified(), r.addr.Port()), 0)
	require.NoError(t, err, "both families were let go")
	defer other.Close()
	_, err = r.channel.Listen(netip.AddrPortFrom(netip.IPv6Unspecified(), r.addr.Port()), 0)
	assert.ErrorIs(t, err, syscall.EADDRINUSE, "half a wildcard is none")
}

func testFailover(t *testing.T, _ drivers.Profile) {
	r := listenAt(mockRig(t), mock.First)
	mock.FailOver()
	event := r.expect(verbs.CMFailed)
	assert.Same(t, r.listener, event.ID)
	assert.ErrorContains(t, event.Err, "a bond fails over")
}

// The rig checks that all can still be closed.
func testRemoval(t *testing.T, _ drivers.Profile) {
	r := mockRig(t)
	r.newQP(verbs.QPConfig{})
	mock.RemoveDevices()
	r.awaitEvent(verbs.DeviceFailed)
	_, err := r.provider.Find(verbs.Selector{CM: true})
	assert.ErrorIs(t, err, verbs.ErrNoDevice)
}

func testSurveyIsKept(t *testing.T) {
	mock.Play(t, drivers.Named("mlx5-roce"), mock.Host{})
	start := time.Now()
	r := mockRig(t)
	find := func() (queries int) {
		before := mock.Count().Queries
		port, err := r.provider.Find(verbs.Selector{Local: mock.First})
		require.NoError(t, err)
		require.Equal(t, r.port, port)
		return mock.Count().Queries - before
	}
	surveys := 0
	for range 1000 {
		surveys += min(find(), 1)
	}
	assert.LessOrEqual(t, surveys, 1+int(time.Since(start)/time.Second), "at most one a second")

	mock.ChangeGIDs()
	r.device.TakeEvents(nil)
	assert.Equal(t, 3, find(), "the open device's port, and the other device and its port")
}

func testPartition(t *testing.T) {
	mock.Play(t, drivers.Named("mlx5-infiniband"), mock.Host{})
	devices, err := ibverbs.Survey()
	require.NoError(t, err)
	assert.Equal(t, []uint16{0xffff, 0x8001}, devices[0].Ports[0].Partitions)

	r := mockRig(t)
	r.port.PKeyIndex = 1
	r.pair(nil)
	assert.Equal(t, 1, mock.Count().Partition)
}

func testBadPath(t *testing.T) {
	mock.Play(t, drivers.Named("mlx5-infiniband"), mock.Host{})
	qp := newRig(t, verbs.Selector{Device: "mock1"}, verbs.CQConfig{Depth: 1}).newQP(verbs.QPConfig{})
	assert.ErrorContains(t, qp.Connect(verbs.Route{MTU: 4096}), "whose MTU is 1024, cannot use a path MTU of 4096")
	assert.ErrorContains(t, qp.Connect(verbs.Route{MTU: 1000}), "cannot use a path MTU of 1000")
	assert.ErrorContains(t, qp.Connect(verbs.Route{MTU: 1024, Peer: verbs.Endpoint{QP: 1 << 24}}), "more than 24 bits")
}

func testForeignGIDs(t *testing.T) {
	for _, test := range []struct {
		host    mock.Host
		foreign []int
	}{{mock.Host{}, []int{1}}, {mock.Host{OldKernel: true}, nil}} {
		mock.Play(t, drivers.Named("mlx5-roce"), test.host)
		devices, err := ibverbs.Survey()
		require.NoError(t, err)
		require.NoError(t, devices[0].Err)
		indexes := map[bool][]int{}
		for _, g := range devices[0].Ports[0].GIDs {
			indexes[g.Foreign] = append(indexes[g.Foreign], g.Index)
		}
		assert.Equal(t, []int{0, 3, 4, 5}, indexes[false])
		assert.Equal(t, test.foreign, indexes[true])

		provider, err := ibverbs.Load()
		require.NoError(t, err)
		port, err := provider.Find(verbs.Selector{Device: "mock0"})
		require.NoError(t, err)
		assert.Equal(t, 4, port.GIDIndex)
	}
}

func testUnreliable(t *testing.T) {
	mock.Play(t, drivers.Named("mlx5-infiniband"), mock.Host{Unreliable: true})
	provider, err := ibverbs.Load()
	require.NoError(t, err)
	_, err = provider.Find(verbs.Selector{})
	assert.ErrorIs(t, err, verbs.ErrNoDevice)
	assert.ErrorContains(t, err, "mock0 port 1 has no reliable, connected queue pairs")
}

func testNoExtensions(t *testing.T) {
	mock.Play(t, drivers.Named("mlx5-roce"), mock.Host{NoExtensions: true})
	testClock(t, drivers.Profile{})
}

func testRelaxedOrdering(t *testing.T) {
	mock.Play(t, drivers.Named("mlx5-roce"), mock.Host{})
	r := mockRig(t)
	memory := verbs.Memory{Bytes: mapped(t)}
	for want, relaxed := range []bool{false, true} {
		qp := r.newQP(verbs.QPConfig{RelaxedOrdering: relaxed})
		exposure, err := qp.Expose(memory)
		require.NoError(t, err)
		require.NoError(t, qp.Revoke(exposure))
		assert.Equal(t, want, mock.Count().Relaxed)
	}
	registration, err := r.device.Register(memory, verbs.RelaxedOrdering)
	require.NoError(t, err)
	require.NoError(t, r.device.Deregister(registration))
	assert.Equal(t, 2, mock.Count().Relaxed)
	assert.EqualValues(t, mock.Count().Registrations, r.provider.RegistrationsMade())
}

// The kernel advises both ends to use the dialler's MTU.
func testAgreedMTU(t *testing.T) {
	for agreed, want := range map[int]verbs.Status{0: verbs.RetriesExceeded, 1024: verbs.Success} {
		t.Run(want.String(), func(t *testing.T) {
			mock.Play(t, drivers.Named("mlx5-roce"), mock.Host{})
			far := newRig(t, verbs.Selector{Local: mock.Second}, verbs.CQConfig{Depth: depth})
			r := listenAt(mockRig(t), mock.Second)
			client, a := r.request("")
			server := r.expect(verbs.CMRequest).ID
			assert.Equal(t, []int{4096, 1024}, []int{client.Port().MTU, server.Port().MTU})

			b := far.newQP(verbs.QPConfig{CM: server})
			_, err := b.PostReceives([]verbs.Receive{{Into: verbs.Segment{Bytes: far.mem, Key: far.key}}})
			require.NoError(t, err)
			server.Agree(agreed, 4)
			require.NoError(t, server.Accept(verbs.CMOffer{Reads: 4}))
			r.expect(verbs.CMAccepted)
			client.Agree(agreed, 4)
			require.NoError(t, client.Establish())

			r.send(a, verbs.Send{Segments: []verbs.Segment{{Bytes: r.mem[:16<<10], Key: r.key}}, Signalled: true})
			assert.Equal(t, want, r.complete(1)[0].Status)
		})
	}
}

func testDroppedRoot(t *testing.T) {
	mock.Play(t, drivers.Named("mlx5-roce"), mock.Host{DroppedRoot: true})
	r := listenAt(mockRig(t), mock.First)
	testCMOnManyThreads(r, r.connect().client)
}

func testSilentPeer(t *testing.T) {
	mock.Play(t, drivers.Named("irdma-iwarp"), mock.Host{})
	r := listenAt(mockRig(t), mock.First)
	defer mock.EndWaits()
	silent := *r
	silent.addr = netip.AddrPortFrom(mock.Silent, 1)
	id, _ := silent.request("")
	closed := make(chan struct{})
	go func() {
		id.Close()
		close(closed)
	}()
	require.Eventually(t, func() bool { return mock.Count().Waiting == 1 }, testenv.Patience, time.Millisecond)

	r.connect().client.Close()
	r.expect(verbs.CMDisconnected)
	mock.EndWaits()
	testenv.Receive(t, closed)
}

// Play checks that no id is left.
func testUntakenRequests(t *testing.T) {
	mock.Play(t, drivers.Named("mlx5-roce"), mock.Host{})
	r := listenAt(mockRig(t), mock.First)
	r.request("")
	awaitReadable(t, r.channel.FD())
	r.listener.Close()
	assert.ErrorIs(t, r.expect(verbs.CMFailed).Err, syscall.ECONNREFUSED)

	r.listenEverywhere()
	r.request("")
	awaitReadable(t, r.channel.FD())
}
