/** PTX for `GpuDriver.testKernel`: `slow_fill` waits for `milliseconds`, then sets every byte to `value`. */
export const SLOW_FILL = `
.version 8.0
.target sm_60
.address_size 64

.visible .entry slow_fill(.param .u32 value, .param .u64 address, .param .u64 bytes, .param .u32 milliseconds)
{
  .reg .pred %more;
  .reg .u32 %value, %delay;
  .reg .u64 %next, %end, %now, %until;

  ld.param.u32 %value, [value];
  ld.param.u64 %next, [address];
  ld.param.u64 %end, [bytes];
  ld.param.u32 %delay, [milliseconds];
  add.u64 %end, %end, %next;
  mov.u64 %now, %globaltimer;
  mad.wide.u32 %until, %delay, 1000000, %now;
wait:
  mov.u64 %now, %globaltimer;
  setp.lt.u64 %more, %now, %until;
  @%more bra wait;
fill:
  setp.lt.u64 %more, %next, %end;
  @!%more ret;
  st.u8 [%next], %value;
  add.u64 %next, %next, 1;
  bra fill;
}
`;
