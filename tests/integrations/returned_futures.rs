//! `#[profile]` on a function that is not `async`, but returns a future.
#![forbid(unsafe_code)]

use std::future::ready;
use std::num::ParseIntError;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use profiler::{Config, marker, profile};
use support::ProfileFile;

use crate::tools::{allocations_in, read};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        an_async_trait_method_is_timed_as_its_future,
        each_way_to_return_a_future_times_the_future,
        a_function_that_only_uses_a_future_is_a_span,
    ]
}

type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

fn run<F: IntoFuture>(future: F) -> F::Output {
    let mut future = pin!(future.into_future());
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return output;
        }
    }
}

/// Takes two polls.
async fn work(by: &str) -> u32 {
    let mut is_first = true;
    std::future::poll_fn(|_| if std::mem::take(&mut is_first) { Poll::Pending } else { Poll::Ready(()) }).await;
    marker!("work", stack: true, by);
    1
}

fn record(body: impl FnOnce()) -> ProfileFile {
    profiler::start(Config::default().exclude_categories(["Memory"])).unwrap();
    body();
    read(profiler::stop().unwrap())
}

/// Asserts that there is one interval of that name, which covers its [`work`] and labels it.
#[track_caller]
fn assert_covers_work(file: &ProfileFile, name: &str) {
    let (interval, all) = (file.marker(name), file.markers("work"));
    let work = all.iter().find(|work| work.data["by"] == name).unwrap();
    assert!(interval.start <= work.start && work.start <= interval.end && interval.data["polls"] == 2, "{interval:?}");
    assert!(work.stack.iter().any(|frame| frame.address.is_none() && frame.function == name), "{work:?}");
}

fn an_async_trait_method_is_timed_as_its_future() {
    #[async_trait::async_trait]
    trait Store: Sync {
        async fn load(&mut self, key: &str) -> Result<Box<dyn ToString>, ParseIntError>;

        #[profile]
        async fn provided(&self) {
            work("provided").await;
        }
    }
    struct Disk(u32);
    #[async_trait::async_trait]
    impl Store for Disk {
        #[profile(key, disk = self.0)]
        async fn load(&mut self, key: &str) -> Result<Box<dyn ToString>, ParseIntError> {
            if key.is_empty() {
                return Ok(Box::new("nothing"));
            }
            self.0 += work("load").await;
            Ok(Box::new(key.parse::<u32>()? + self.0))
        }
    }
    let file = record(|| {
        let store: &mut dyn Store = &mut Disk(7);
        assert_eq!(run(store.load("34")).unwrap().to_string(), "42");
        // That is the box of `async_trait`.
        assert_eq!(allocations_in(|| run(store.provided())), 1);
    });
    ["load", "provided"].into_iter().for_each(|name| assert_covers_work(&file, name));
    assert!(file.marker("load").data["key"] == "34" && file.marker("load").data["disk"] == 7);
}

fn each_way_to_return_a_future_times_the_future() {
    type Alias = BoxFuture<'static, u32>;
    trait Boxed: Future<Output = u32> + Send + Sized + 'static {
        fn boxed(self) -> Alias {
            Box::pin(self)
        }
    }
    impl<F: Future<Output = u32> + Send + 'static> Boxed for F {}

    #[profile]
    fn block(text: &str) -> impl Future<Output = u32> + use<> {
        let len = text.len() as u32;
        async move { work("block").await * len }
    }
    #[profile]
    fn delegating<'a>(name: &'a mut &str) -> impl Future<Output = u32> + Send + 'a {
        if name.is_empty() {
            return work("nobody");
        }
        work(name)
    }
    #[profile]
    fn pinned() -> Alias {
        Box::pin(async { work("pinned").await })
    }
    #[profile]
    fn method() -> Alias {
        async { work("method").await }.boxed()
    }
    #[profile]
    fn early(is_early: bool) -> Alias {
        if is_early {
            return Box::pin(work("early"));
        }
        Box::pin(async { 0 })
    }
    #[profile]
    fn branches(n: u32) -> Alias {
        match n {
            0 => Box::pin(ready(0)),
            1 => Box::pin(async { work("branches").await }),
            _ => unreachable!(),
        }
    }
    #[profile]
    fn aliased(name: &str) -> BoxFuture<'_, u32> {
        Box::pin(work(name))
    }
    #[profile]
    fn spelt_out() -> Pin<Box<dyn Future<Output = u32>>> {
        work("spelt_out").boxed()
    }
    let file = record(|| {
        let boxed = [pinned(), method(), early(true), branches(1), aliased("aliased")].map(run);
        assert_eq!((boxed, run(block("abc")), run(delegating(&mut "delegating")), run(spelt_out())), ([1; 5], 3, 1, 1));
    });
    for name in ["block", "delegating", "pinned", "method", "early", "branches", "aliased", "spelt_out"] {
        assert_covers_work(&file, name);
    }
}

fn a_function_that_only_uses_a_future_is_a_span() {
    #[profile]
    fn blocking() -> u32 {
        run(async { work("blocking").await })
    }
    /// Its callers need more of it than a wrapper has.
    #[profile]
    fn cloneable() -> impl Future<Output = u32> + Clone {
        ready(1)
    }
    let file = record(|| assert_eq!(blocking() + run(cloneable().clone()), 2));
    assert!(["blocking", "cloneable"].iter().all(|name| file.marker(name).data["polls"].is_null()));
}
