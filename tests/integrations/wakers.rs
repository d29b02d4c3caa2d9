//! Futures behave under our wakers as they do under the runtime's: no wake is lost, nothing spins and nothing leaks.

use std::cell::Cell;
use std::future::poll_fn;
use std::os::unix::net::UnixStream;
use std::pin::{Pin, pin};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use async_io::Async;
use futures_util::future::join;
use profiler::{profile, task};
use tokio::sync::{Semaphore, mpsc};

use crate::task_tools::{start, workers};
use crate::tools::{allocations_in, finish, live_blocks_after, on_thread};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        a_resource_that_wakes_the_waker_it_replaces_causes_no_spin,
        nor_does_one_that_two_futures_of_a_task_share,
        a_list_of_distinct_wakers_stays_short,
        wakers_work_after_the_task_and_the_recording,
        each_waker_wakes_the_runtimes_waker_of_its_own_poll,
        the_task_keeps_no_runtime_waker_alive,
        another_thread_may_use_the_waker_on_offer,
        a_task_allocates_once_and_only_while_recording,
        no_wake_is_lost_while_recordings_come_and_go,
    ]
}

/// Counts its wakes.
#[derive(Default)]
struct Runtime(AtomicUsize);

impl Wake for Runtime {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

impl Runtime {
    fn poll<F: Future>(self: &Arc<Self>, future: Pin<&mut F>) -> Poll<F::Output> {
        future.poll(&mut Context::from_waker(&self.clone().into()))
    }

    /// Polls a future that stays pending for as long as it is woken, and returns how often that was.
    fn polls_until_quiet(self: &Arc<Self>, mut future: Pin<&mut impl Future>) -> usize {
        let is_woken = |_: &usize| self.poll(future.as_mut()).is_pending() && self.0.swap(0, SeqCst) != 0;
        1 + (0..10_000).take_while(is_woken).count()
    }
}

/// A future that is always pending, and keeps a clone of its waker from each poll.
fn keeps_wakers(wakers: &Mutex<Vec<Waker>>) -> impl Future<Output = ()> {
    poll_fn(|context| (wakers.lock().unwrap().push(context.waker().clone()), Poll::Pending).1)
}

fn a_resource_that_wakes_the_waker_it_replaces_causes_no_spin() {
    start();
    let (runtime, [(one, _a), (other, _b)]) =
        (Arc::<Runtime>::default(), [(); 2].map(|()| Async::<UnixStream>::pair().unwrap()));
    let both = join(poll_fn(|context| one.poll_readable(context)), poll_fn(|context| other.poll_readable(context)));
    let mut future = pin!(task!("read").wrap(both));
    assert_eq!(runtime.polls_until_quiet(future.as_mut()), 1);
    // Each poll from here on finds wakers of ours in both sockets.
    for _ in 0..100 {
        assert!(runtime.polls_until_quiet(future.as_mut()) <= 3);
    }
    let file = finish();
    assert!(file.markers("task awaits").iter().all(|wait| wait.stack.has("poll_readable")));
}

fn nor_does_one_that_two_futures_of_a_task_share() {
    start();
    let (runtime, (socket, _other_end)) = (Arc::<Runtime>::default(), Async::<UnixStream>::pair().unwrap());
    let read = || poll_fn(|context| socket.poll_readable(context));
    // The portable back end cannot see who wakes, and so needs a longer run to be sure.
    let most = if cfg!(portable) { 10_000 } else { 20 };
    assert!(runtime.polls_until_quiet(pin!(join(task!("ours").wrap(read()), read()))) < most);
    assert!(runtime.polls_until_quiet(pin!(join(task!("one").wrap(read()), task!("other").wrap(read())))) < most);
}

fn a_list_of_distinct_wakers_stays_short() {
    start();
    let (runtime, list) = (Arc::<Runtime>::default(), Mutex::new(Vec::<Waker>::new()));
    let mut future = pin!(task!("listener").wrap(poll_fn(|context| {
        let mut list = list.lock().unwrap();
        if !list.iter().any(|known| known.will_wake(context.waker())) {
            list.push(context.waker().clone());
        }
        Poll::<()>::Pending
    })));
    (0..1000).for_each(|_| assert!(runtime.poll(future.as_mut()).is_pending()));
    assert!(list.lock().unwrap().len() < 20);
}

fn wakers_work_after_the_task_and_the_recording() {
    start();
    let (runtime, wakers) = (Arc::<Runtime>::default(), Mutex::new(Vec::with_capacity(8)));
    let live_blocks = live_blocks_after(|| {
        let mut future = pin!(task!("gone").wrap(keeps_wakers(&wakers)));
        (0..4).for_each(|_| assert!(runtime.poll(future.as_mut()).is_pending()));
    });
    let take = || wakers.lock().unwrap().pop().unwrap();
    on_thread("other", || take().wake());
    drop(finish());
    take().wake_by_ref();
    start();
    let (original, clone) = (take(), |waker: &Waker| waker.clone());
    clone(&original).wake();
    drop(original);
    assert!(finish().markers("task awaits").is_empty());
    assert_eq!((runtime.0.load(SeqCst), Arc::strong_count(&runtime)), (3, 2));
    assert_eq!((live_blocks, live_blocks_after(|| drop(take())), Arc::strong_count(&runtime)), (1, -1, 1));
}

fn each_waker_wakes_the_runtimes_waker_of_its_own_poll() {
    start();
    let ([old, new], wakers) = ([(); 2].map(|()| Arc::<Runtime>::default()), Mutex::default());
    let mut future = pin!(task!("moved").wrap(keeps_wakers(&wakers)));
    assert!(old.poll(future.as_mut()).is_pending() && new.poll(future.as_mut()).is_pending());
    for expected in [(0, 1), (1, 1)] {
        wakers.lock().unwrap().pop().unwrap().wake();
        assert_eq!((old.0.load(SeqCst), new.0.load(SeqCst)), expected);
    }
    assert!(old.poll(future.as_mut()).is_pending());
    wakers.lock().unwrap().pop().unwrap().wake();
    assert_eq!((old.0.load(SeqCst), new.0.load(SeqCst)), (2, 1));
    let file = finish();
    assert!(file.markers("task awaits").iter().map(|wait| wait.data.get("queued").is_some()).eq([false, true, true]));
}

/// A runtime such as async-task drops a pending task when its last waker goes.
fn the_task_keeps_no_runtime_waker_alive() {
    start();
    let (runtime, wakers) = (Arc::<Runtime>::default(), Mutex::default());
    let mut future = pin!(task!("forgotten").wrap(keeps_wakers(&wakers)));
    for _ in 0..2 {
        assert!(runtime.poll(future.as_mut()).is_pending() && Arc::strong_count(&runtime) == 2);
        wakers.lock().unwrap().clear();
        assert_eq!(Arc::strong_count(&runtime), 1);
    }
}

fn another_thread_may_use_the_waker_on_offer() {
    start();
    let runtime = Arc::<Runtime>::default();
    let mut future = pin!(task!("lender").wrap(poll_fn(|context| {
        let waker = context.waker();
        Poll::Ready(on_thread("borrower", || (waker.wake_by_ref(), waker.clone()).1))
    })));
    let Poll::Ready(clone) = runtime.poll(future.as_mut()) else { panic!("pending") };
    assert!(clone.will_wake(&runtime.clone().into()));
    clone.wake();
    assert_eq!((runtime.0.load(SeqCst), Arc::strong_count(&runtime)), (2, 1));
}

fn a_task_allocates_once_and_only_while_recording() {
    #[profile]
    async fn wait(slot: &Cell<Option<Waker>>, mut times: u32) {
        poll_fn(|context| {
            let Some(left) = times.checked_sub(1) else { return Poll::Ready(()) };
            times = left;
            slot.set(Some(context.waker().clone()));
            Poll::Pending
        })
        .await;
    }
    let allocations = |waits| {
        let (runtime, slot) = (Arc::<Runtime>::default(), Cell::new(None));
        let life = || {
            let mut future = pin!(task!("outer").wrap(async { (wait(&slot, waits).await, wait(&slot, waits).await) }));
            while runtime.poll(future.as_mut()).is_pending() {
                slot.take().unwrap().wake();
            }
        };
        let mut count = 0;
        assert_eq!(live_blocks_after(|| count = allocations_in(life)), 0);
        count
    };
    assert_eq!(allocations(1000), 0);
    start();
    assert_eq!([allocations(0), allocations(1), allocations(1000)], [0, 1, 1]);
    profiler::pause().unwrap();
    assert_eq!(allocations(1000), 0);
}

/// A lost wake would leave it hanging.
fn no_wake_is_lost_while_recordings_come_and_go() {
    #[profile]
    async fn pass_on(mut from: mpsc::Receiver<u32>, to: mpsc::Sender<u32>, turns: Arc<Semaphore>) {
        while let Some(number) = from.recv().await {
            let _turn = tokio::select! {
                turn = task!("turn").wrap(turns.acquire()) => turn,
                () = to.closed() => return,
            };
            tokio::task::yield_now().await;
            drop(_turn);
            to.send(number + 1).await.unwrap();
        }
    }
    let (runtime, turns, (first, mut last)) = (workers(), Arc::new(Semaphore::new(2)), mpsc::channel(1));
    for _ in 0..16 {
        let (to, next) = mpsc::channel(1);
        runtime.spawn(pass_on(std::mem::replace(&mut last, next), to, turns.clone()));
    }
    runtime.spawn(async move { while first.send(0).await.is_ok() {} });
    let mut go_on = || (0..20).for_each(|_| assert_eq!(last.blocking_recv(), Some(16)));
    for _ in 0..15 {
        start();
        go_on();
        profiler::pause().unwrap();
        go_on();
        profiler::resume().unwrap();
        go_on();
        let stats = profiler::stop().unwrap().stats().clone();
        assert_eq!((stats.dropped(), stats.damaged_chunks()), (0, 0));
        go_on();
    }
}
