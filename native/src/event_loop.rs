//! Has Node's event loop call back when a descriptor is readable, and calls JavaScript from there.
//! Node-API offers neither, so this file talks to libuv, whose 1.x ABI is stable, and to raw Node-API.

use std::ffi::{c_int, c_void};
use std::os::fd::RawFd;
use std::ptr::null_mut;

use napi::bindgen_prelude::Function;
use napi::{Env, Error, JsValue, Result, check_status, sys};

const UV_POLL: c_int = 8;
const UV_READABLE: c_int = 1;

pub type PollCallback = extern "C" fn(handle: *mut c_void, status: c_int, events: c_int);

unsafe extern "C" {
    safe fn uv_handle_size(kind: c_int) -> usize;
    fn uv_poll_init(event_loop: *mut c_void, handle: *mut c_void, descriptor: c_int) -> c_int;
    fn uv_poll_start(handle: *mut c_void, events: c_int, callback: PollCallback) -> c_int;
    fn uv_unref(handle: *mut c_void);
}

/// Holds raw pointers, so it cannot leave the thread of the environment that made it.
#[derive(Clone, Copy)]
pub struct EventLoop {
    env: sys::napi_env,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    event_loop: *mut c_void,
    on_batch: sys::napi_ref,
}

impl EventLoop {
    /// `descriptor` must stay open for as long as the loop runs. It does not keep the process alive.
    pub fn attach(env: &Env, descriptor: RawFd, on_ready: PollCallback, on_batch: &Function<u32, u32>) -> Result<Self> {
        let event_loop = env.get_uv_event_loop()?.cast::<c_void>();
        let handle = Vec::leak(vec![0u128; uv_handle_size(UV_POLL).div_ceil(16)]).as_mut_ptr().cast::<c_void>();
        let mut reference = null_mut();
        // SAFETY: this runs on the loop's thread, inside a call from JavaScript, so `env` and `on_batch` are live.
        // `handle` is as large as libuv asks, aligned for any type, and never freed or moved.
        unsafe {
            check_status!(sys::napi_create_reference(env.raw(), on_batch.raw(), 1, &mut reference))?;
            if uv_poll_init(event_loop, handle, descriptor) != 0 || uv_poll_start(handle, UV_READABLE, on_ready) != 0 {
                return Err(Error::from_reason("libuv cannot poll the transport"));
            }
            uv_unref(handle);
        }
        Ok(Self { env: env.raw(), event_loop, on_batch: reference })
    }

    /// Waits as the loop itself would, and returns whether `descriptor` is then all that needs attention. The caller
    /// can serve it with no pass through the loop. libuv's poll is level-triggered, so looking takes no event from it.
    #[cfg(target_os = "linux")]
    pub fn wait_for_only(self, descriptor: RawFd) -> bool {
        unsafe extern "C" {
            fn uv_update_time(event_loop: *mut c_void);
            fn uv_backend_timeout(event_loop: *const c_void) -> c_int;
            fn uv_backend_fd(event_loop: *const c_void) -> c_int;
        }
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; 2];
        // SAFETY: the loop is running this callback, on this thread, and at most two events are written.
        let count = unsafe {
            uv_update_time(self.event_loop);
            match uv_backend_timeout(self.event_loop) {
                0 => 0,
                timeout => libc::epoll_wait(uv_backend_fd(self.event_loop), events.as_mut_ptr(), 2, timeout),
            }
        };
        count == 1 && events[0].u64 as RawFd == descriptor
    }

    #[cfg(not(target_os = "linux"))]
    pub fn wait_for_only(self, _: RawFd) -> bool {
        false
    }

    /// Calls JavaScript as an event of the loop would, so that its ticks and promises run before this returns.
    pub fn call(self, argument: u32) {
        let env = self.env;
        let (mut scope, mut function, mut value, mut result) = (null_mut(), null_mut(), null_mut(), null_mut());
        // SAFETY: the loop is running this callback on the environment's thread, the reference is never deleted,
        // and every value is made and used inside the scope. A call that fails leaves a null that the next refuses.
        unsafe {
            sys::napi_open_handle_scope(env, &mut scope);
            sys::napi_get_reference_value(env, self.on_batch, &mut function);
            sys::napi_create_uint32(env, argument, &mut value);
            let status = sys::napi_make_callback(env, null_mut(), function, function, 1, &value, &mut result);
            if status == sys::Status::napi_pending_exception {
                sys::napi_get_and_clear_last_exception(env, &mut result);
                sys::napi_fatal_exception(env, result);
            }
            sys::napi_close_handle_scope(env, scope);
        }
    }
}
